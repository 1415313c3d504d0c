"""The only code that speaks to Redis. Values are JSON, and every key starts with `hetero:1:`, the format's version.

    node:NODE:sample                       the latest sample, for three intervals
    node:NODE:policy                       until replaced, so that a dead agent does not switch its node on
    node:NODE:{gpus,cpu_model,gpu_models}  its hardware, which also outlasts a node that is powered down
    node:NODE:report:JOB                   a finished job's report, for a day. Its segments are under `stretches`.
    decision:JOB, summary:JOB, traits:APP  what `explain` and `diagnose` show
    task:NAME, latest:UID:DEVICE:APP       the id under which a summary is found
    runs, summaries, traits                streams of what the model is fitted to
    jobs:UID                               a stream of the ids of a user's last finished jobs
    forgotten                              a stream of apps. Readers leave out what was stored of one before its entry.
    details                                a stream of the names and sizes of each job's keys, for pruning
    notice:JOB:SUBMITTED:TROUBLE:CHANNEL   that this notice has been sent
    warm-start, warm-start-stamp           what was loaded from accounting, for 30 days, and a word that changes with it
    holdout                                the secret key of the holdout's draw, and each share that it has had
    lease, off, metrics-token              the leader's address, the kill switch, and what Prometheus logs in with

Agents write only their own node's keys. The service's records last `keep_days`.
"""
