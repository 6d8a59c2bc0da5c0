"""The canceller's tuned constants, and what each trades. None depends on a signal's level.

Rates are for one block, which lasts about 4 ms. Pairs are (slow filter, fast filter). They were
tuned on simulated calls between recorded voices, like those of `tests/echo`.
"""

BLOCK_SECONDS = 0.0035  # rounded to a power of two samples; less adapts sooner, and costs more
PRE_EMPHASIS_DECAY = 4000.0  # per second: 1 - 0.78 / z at 16 kHz, which undoes the tilt of speech
FULL_CONSTRAINT_PERIOD = 16  # blocks; fewer lowers the aliasing, at 4 P K transforms each time

# Two memories. A higher rate reacts sooner, and more often by chance.
SYLLABLE_RATE = 0.03  # 130 ms: all that compares two signals or filters
LEVEL_RATE = 4e-4  # 10 s: the far end's and the error's level, and the DC offsets

# The measurement noise, which is near-end speech and background sound.
NOISE_WEIGHT = 5.0, 0.1  # in S; more holds better through double talk, and converges later
NOISE_RATE = 0.2  # more reacts sooner to double talk, with a noisier estimate
LEAKAGE_FLOOR = 0.25  # of S's mean; more guards weak bins, as in a sweep, and slows them
SLOW_VARIANCE_REDUCTION = 0.2  # of the textbook's, which takes overlapping blocks as independent

# The process noise. More follows a changing room sooner, with more misadjustment.
PROCESS_NOISE = 8e-6, 4e-3  # the variance of the path's relative change in one block
DRIFT_PRIOR_VARIANCE = 200e-6**2  # two crystals differ by some 200 ppm at worst
DRIFT_PROCESS_NOISE = 6e-14  # the drift may wander by 30 ppm in a minute
MAX_DRIFT = 1e-3  # more is no clock, and would turn a bin's phase too far in one block
EDGE_SQUARINGS = 6  # under drift, (omega / pi)^64 damps the top 2%; more may let weights there grow

# The two filters.
FAST_MARGIN = 0.1  # by which the fast one must lead; less recovers sooner, and lets in double talk
VARIANCE_TRANSFER = 0.2  # of the squared gap to a better fast filter; more relearns sooner

# Where the echo lies in the tail.
LEAD_BLOCKS = 4  # before the onset, for ringing and weak first arrivals; at most 1/4 of the tail
ONSET_ENERGY = 0.25  # of the strongest partition; less takes noise for the onset, more a reflection
TAIL_DECAY = 4.0  # nepers of energy along the tail; more learns the front sooner, the back later

# A path's score, in nepers of echo removed.
TRUST_SCORE = 0.15  # or 0.65 dB; more is safer where there is no echo, and cancels later
SURE_SCORE = 1.0  # chance gives up to 0.3. Less saves searching, and finds a jump later

# The search and the challenger.
SEARCH_BLOCK = 32  # samples kept of a block: the band up to 4 kHz, where speech is
SEARCH_HOP_BLOCKS = 16  # longer frames whiten a voice's harmonics better, and report later
PEAK_DEVIATIONS = 6.5  # chance gives 4 to 6; less finds a faint echo sooner, and wastes challengers
SCAN_PERIOD = 4  # hops between scans in double talk, and between challengers; more saves time
REPLAY_BLOCKS = 192  # and the search's memory; more learns more, and reaches back past a jump
REPLAY_SPEED = 12  # blocks in one; more catches up sooner, and makes the slowest block slower

# Safety. Each of the guard's, if made less, clips more in double talk and leaks less at a jump.
OUTLIER_RATIO = 4.0  # of the peak so far; less also blanks the start of a shout
GUARD_MIC_BLOCKS = 0.5  # the memory in which it sees the microphone fall
GUARD_OUTPUT_BLOCKS = 3.0  # and the one in which it hears the near end
GUARD_NEAR_RANGE = 250.0  # an output this many times under the microphone is mostly residual echo

# The suppressor.
OVERESTIMATE = 4.0  # of the residual's median; more removes more echo, and more near-end speech
SUPPRESSOR_MEMORY = 0.8  # a hop, or 35 ms; more covers longer reverberation, and dulls onsets
MIN_LEAKAGE = 3e-4  # of the echo's power; less spares the near end, and reacts later to a new path
