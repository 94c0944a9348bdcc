/* What a hardened image must not hold, known by name. */
#pragma once

#include <stdbool.h>

/* What kind of unwanted thing a program of this name is, such as "compiler"; or NULL. */
const char *unwanted_program(const char *name, bool keeps_shell);
/* The same for a directory, by its whole path. */
const char *unwanted_directory(const char *path);
