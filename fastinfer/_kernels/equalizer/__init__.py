"""Kernels of `fastinfer.adaptive.Equalizer`. `reference.equalizer` is the same in plain NumPy.

=========  ==========================================================================
recursion  One filter over a run of symbols: output, decision and update
products   Its sums over the taps
carrier    Its phase loop
rls_step   A symbol as the recursion of `RLS` takes it
decisions  What depends on the constellation: the nearest signal, and CMA's errors
recovery   The verdict on each block, and the copies of the filter that it moves
filters    Those moves
stream     The entry point, which cuts the symbols into runs and blocks
layout     The state that they share
=========  ==========================================================================
"""
