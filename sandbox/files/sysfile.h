/* Small files that hold one setting, as under /proc and /sys. */
#pragma once

#include "common/file.h"

/* The contents without the last newline, or "" if they cannot be read; for mem_free. */
ALLOCATES char *sysfile_read(const char *path);
/* The same, with a format for the path. */
ALLOCATES char *sysfile_readf(const char *format, ...) PRINTF_LIKE(1, 2);
/* The number after `key`, such as "\nPPid:", in /proc/PID/status; or -1. */
long sysfile_status_number(long pid, const char *key);
/* The id of a pidfd's process, or -1. */
long sysfile_pid_of(int pidfd);
/* The path of an open file, or "" if it cannot be read; for mem_free. */
ALLOCATES char *sysfile_path_of(int fd);

/* Failure leaves errno set. */
bool sysfile_write(const char *path, const char *value);

/* Makes an empty file that anyone may read. */
MUST_USE bool sysfile_make_blank(const char *path, struct error *err);
