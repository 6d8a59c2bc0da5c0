"""Kernels of `fastinfer.adaptive.Equalizer`. `reference.equalizer` is the same in plain NumPy.

=========  ==========================================================================
stream     The entry point, which cuts the symbols into runs and blocks
recursion  One filter over a run of symbols: output, decision and update
products   Its sums over the taps
rls_step   A symbol as the recursion of `RLS` takes it
decisions  What depends on the constellation: the nearest signal, and CMA's errors
carrier    A filter's phase loop
evidence   What a block shows about a filter: whether it fits, and at what level
recovery   The rivals of the filter in use, and when one replaces it
layout     The state that they share
=========  ==========================================================================
"""
