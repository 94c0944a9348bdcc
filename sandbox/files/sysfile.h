/* Small files that hold one setting, as under /proc and /sys. */
#pragma once

#include "common/file.h"

/* The contents without the last newline, or "" if they cannot be read; for mem_free. */
ALLOCATES char *sysfile_read(const char *path);
/* Failure leaves errno set. */
bool sysfile_write(const char *path, const char *value);

/* Makes an empty file that anyone may read. */
MUST_USE bool sysfile_make_blank(const char *path, struct error *err);
