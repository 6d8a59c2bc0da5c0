"""The Viterbi algorithm, and the two trellises that it searches: a code's and a channel's."""
