#!/bin/sh
# Lasts for as long as a test keeps this file beside slurm.conf, up to a minute.
for _ in $(/usr/bin/seq 600); do
    [ -e "${SLURM_CONF%/*}/epilog-runs" ] || break
    /bin/sleep 0.1
done
