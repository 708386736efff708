/* Bursts and trials. Both end by themselves, so a dead daemon strands nothing. */
#pragma once

#include "libclient/client.h"

int pfx_run_burst(const Pfx__Burst *command, Pfx__Outcome *outcome);
int pfx_run_trial(const Pfx__Trial *command, Pfx__Outcome *outcome);
int pfx_run_probe(const Pfx__Probe *command, Pfx__Outcome *outcome);

uint64_t pfx_read_clock(clockid_t clock); /* In nanoseconds. */
