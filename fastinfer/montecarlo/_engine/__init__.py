"""Run streams of numbered trials until their intervals are narrow, whatever the trials are.

A `sampler.Sampler` turns any range of trials into a `tally.Tally` of named quantities. A
`point.Point` merges one stream's tallies in order and applies the stopping rule, with the intervals
of `intervals`. `schedule.run` cuts points into tasks for a `pool.Pool`, and keeps a
`checkpoint.Checkpoint`, which has a `lock` and knows a user's function by its `identity`.
`job.run_job` puts these together. Nothing here knows of symbols, noise or channels.
"""
