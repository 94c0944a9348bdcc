/* A plan as bwrap's options. Only those of bwrap 0.8 are used. */
#pragma once

#include "sandbox/plan/plan.h"

/* Where bwrap finds its options, and from where on it finds the texts of files. */
#define ARGUMENTS_FD 10
#define ARGUMENTS_TEXTS_FD 11

/* `texts` gets what those descriptors must hold, in order. */
void arguments_for_bwrap(const struct plan *plan, struct strlist *options, struct strlist *texts);
