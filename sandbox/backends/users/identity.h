/* The three users of the `users` back end, and how a process becomes one for good. */
#pragma once

#include <sys/types.h>

#include "common/error.h"

/* Each has the group of the same number, and no other. */
#define USER_BROKER 10001
#define USER_PROXY 10002
#define USER_AGENT 10003

struct identity {
    uid_t user;
    gid_t group;
};

#define IDENTITY(number) ((struct identity){(number), (number)})

/* Fails, naming them, unless this process has the capabilities that the set-up needs. */
MUST_USE bool identity_check_capabilities(struct error *err);

/* Leaves no capability, and no way to one. The bounding set is emptied if SETPCAP allows that. */
MUST_USE bool identity_become(struct identity who, struct error *err);
/* The same for a process that stays the user that it is. */
MUST_USE bool identity_drop_privileges(struct error *err);
/* Gives up only SETUID and SETGID, with which any user can become root. */
MUST_USE bool identity_keep_user(struct error *err);
