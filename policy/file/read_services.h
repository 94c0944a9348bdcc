/* Where the built-in presets find secrets. That counts even if no agent uses them (P1). */
#pragma once

#include "common/strlist.h"

/* Adds the files of every login, in each of its directories. They need not exist. */
void services_list_login_files(struct strlist *files);
/* Whether a preset takes a secret from this variable. */
bool services_read_variable(struct span name);
/* For mem_free: a preset's path that starts with /, ~ or $NAME. NULL if the variable is not set. */
char *services_expand_path(struct span path);
