/* The hidden subcommands of `postern` that a sandbox is built through. Each has no environment. */
#pragma once

#include "sandbox/backends/backend.h"

#define STAGE_ENTER "sandbox-enter"
#define STAGE_INIT "sandbox-init"
#define STAGE_SETTLE "sandbox-settle"
#define STAGE_KEEPER "sandbox-keeper"
#define STAGE_VERIFY "sandbox-verify" /* and its orders: see verify/probes.h */
#define STAGE_REVIEW "sandbox-review" /* and a state directory: see sweep.h */
#define STAGE_PROBE "sandbox-probe"   /* and the name of one: see probe.h */

/* Starts one, and fills `launch->pid` and `launch->channel`. */
MUST_USE bool stage_start(const char *name, struct launch *launch, struct error *err);
/* The same through another program, whose `words` it adds to. */
MUST_USE bool stage_start_within(const char *name, struct strlist *words, char *const *environment,
                                 struct launch *launch, struct error *err);

/* For the start of main. Returns only if the words after the program's name are no stage's. */
void stage_dispatch(char *const *words);
