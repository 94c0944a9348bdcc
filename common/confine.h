/*
 * The kernel's interfaces by which a process gives up rights: capabilities, Landlock and seccomp.
 * The proxy and the sandbox's init each decide what to give up. On failure errno is set.
 */
#pragma once

#include <linux/landlock.h>
#include <seccomp.h>

#include "common/base.h"

/* Drops every capability and sets no_new_privs, so that no program can bring one back. */
MUST_USE bool confine_drop_capabilities(void);

/* Debian 12's kernel headers lack these. */
#define LANDLOCK_RIGHT_REFER (UINT64_C(1) << 13)
#define LANDLOCK_RIGHT_TRUNCATE (UINT64_C(1) << 14)
#define LANDLOCK_RIGHT_RESOLVE_UNIX (UINT64_C(1) << 16)
#define LANDLOCK_SCOPES_SOCKETS_AND_SIGNALS UINT64_C(3)

/* The version of the kernel's Landlock interface, or less than 1 if it has none. */
int landlock_version(void);
/* The rights over files that this version, 1 or more, can deny; all but RESOLVE_UNIX. */
uint64_t landlock_all_file_rights(int version);

/* A rule set that denies `file_rights` and `scopes` wherever no rule allows them, or -1. */
MUST_USE int landlock_create(uint64_t file_rights, uint64_t scopes);
/* Each allows `rights` on a file, or on everything under a directory. */
MUST_USE bool landlock_allow_fd(int ruleset, int fd, uint64_t rights);
MUST_USE bool landlock_allow_path(int ruleset, const char *path, uint64_t rights);
/* Applies the rule set to this thread and its future children, for good. */
MUST_USE bool landlock_enforce(int ruleset);

/*
 * Gives `action` to each system call in `names`, which has spaces between them. The calls are named
 * and not numbered because architectures differ; one that libseccomp does not know is skipped.
 */
MUST_USE bool confine_add_syscalls(scmp_filter_ctx filter, uint32_t action, const char *names);
