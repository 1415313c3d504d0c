#ifndef SUBMIT_H
#define SUBMIT_H

#include <stdbool.h>

#include <slurm/spank.h>

#pragma GCC visibility push(hidden)

/* Job control variables. They reach hetero.lua by these names, and the job with a prefix. */
#define AUTO "HETERO_AUTO"
#define APP "HETERO_APP"
#define OPENCL "HETERO_OPENCL"
#define RETRY "HETERO_RETRY"
#define IN_JOB(name) "SLURM_SPANK_" name

/* submit.c */
void register_options(spank_t spank);
void prepare_submission(spank_t spank, int count, char **arguments);
bool may_be_marked(void);

/* given.c: a copy of --exclude, and its new value. Each is NULL for none. */
char *exclusion_given(void);
void set_exclusion(const char *hosts);

/* hook.c: runs `command hook`, and does as it answers. `words` are names and values by turns, and end with NULL.
 * Returns false if no whole answer came in time. */
bool run_hook(spank_t spank, const char *command, const char *const *words, int milliseconds);

#pragma GCC visibility pop

#endif
