"""Kernels of the adaptive filters.

==============================  ===========================================================
update_rules, levels            The LMS family's formulas, and the signal levels they use
lms_lookahead, lms_stepwise     Two equal ways to run any such rule
rls, rls_matrix, rls_scaling    The RLS recursion, its matrix P, and a gain for each input
lms_theory                      The learning curve that independence theory predicts
stream, ensemble                The entry points: the user's signals, or simulated ones
chunks, windows, memory_layout  How data reaches a recursion; the last defines the terms
==============================  ===========================================================
"""
