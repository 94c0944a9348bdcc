/*
 * What the launcher and the stages of a sandbox say to each other, on CHANNEL_FD. All are the same
 * program, and a message is one packet with at most one descriptor. The command never has the
 * socket.
 */
#pragma once

#include "common/address.h"
#include "common/descriptors.h"
#include "common/strlist.h"

enum sandbox_msg_kind {
    /* To the back end's own stage */
    SANDBOX_MSG_BIND,   /* address; number: a port; option: whether it is for datagrams */
    SANDBOX_MSG_SOCKET, /* address: only its family; option: a type; number: a protocol */
    SANDBOX_MSG_SERVE,  /* fd: a channel on which it takes BIND and SOCKET while the sandbox runs */
    SANDBOX_MSG_KEEP,   /* fd, to be left open as descriptor `number` */
    SANDBOX_MSG_LIMIT,  /* option: a control; number: its limit, for whichever stage gets this */
    SANDBOX_MSG_OVERLAY,       /* fd: words for overlay_mount */
    SANDBOX_MSG_ENTER,         /* fd: the words to execute */
    SANDBOX_MSG_NETWORK,       /* fd: the firewall's rules, and then addresses for loopback */
    SANDBOX_MSG_ACCESS_CHECKS, /* fd: plan.access_checks */
    /* To the proxy's spawner, which also takes SIGNAL */
    SANDBOX_MSG_BECOME, /* number: a user; option: a group. It comes first, and READY answers it */
    SANDBOX_MSG_START,  /* path: the program; fd: its channel */
    /* To init */
    SANDBOX_MSG_CONFINE, /* number: the controls requested */
    SANDBOX_MSG_STREAM, /* fd: the command's descriptor `number`; those not sent are the terminal */
    SANDBOX_MSG_FILES,  /* fd: job.files; path: the home directory */
    SANDBOX_MSG_ENVIRONMENT,
    SANDBOX_MSG_WRITES,   /* fd: a socket for the reports of init/write_tracker.h */
    SANDBOX_MSG_RUN,      /* fd: job.command; option: whether it is in the terminal's foreground;
                             number: job.time_limit */
    SANDBOX_MSG_SIGNAL,   /* number */
    SANDBOX_MSG_CONTINUE, /* option: as for RUN */
    SANDBOX_MSG_SHELL,    /* fd: a channel to `postern shell`; see init/shell.h */
    /* To the launcher */
    SANDBOX_MSG_BOUND,      /* fd: the socket for the oldest BIND or SOCKET */
    SANDBOX_MSG_SETUP_DONE, /* the firewall works, and the access checks have passed */
    SANDBOX_MSG_STARTED,    /* number: the process */
    SANDBOX_MSG_APPLIED,    /* number: controls */
    SANDBOX_MSG_TERMINAL,   /* fd: the master side */
    SANDBOX_MSG_READY,      /* fd: a pidfd of init, readable once nothing in the sandbox lives */
    SANDBOX_MSG_FAILED,     /* error */
    SANDBOX_MSG_STOPPED,    /* number: the signal */
    SANDBOX_MSG_EXITED, /* number: the status as a shell gives it; error: why it never ran, if so */
};

struct sandbox_msg {
    enum sandbox_msg_kind kind;
    unsigned option;
    uint64_t number;
    struct address address;
    /* No kind needs both. Sharing their room keeps init's frequent reports small. */
    union {
        struct error error;
        char path[sizeof(struct error)];
    };
    int fd; /* 0 for none; the sender keeps its own */
};

/* Fails if `path` is too long for a message. */
MUST_USE bool sandbox_msg_set_path(struct sandbox_msg *msg, const char *path, struct error *err);
MUST_USE bool sandbox_msg_send(int channel, const struct sandbox_msg *msg, struct error *err);
/* Sends a message whose kind and fields follow as an initializer. */
#define SANDBOX_SEND(channel, err, ...) \
    sandbox_msg_send(channel, &(struct sandbox_msg){__VA_ARGS__}, err)
/* With the packed words as its descriptor. */
MUST_USE bool sandbox_msg_send_list(int channel, struct sandbox_msg msg,
                                    const struct strlist *words, struct error *err);
/* Waits for a message. False when the peer has gone. The descriptor is closed on exec, or is -1. */
MUST_USE bool sandbox_msg_receive(int channel, struct sandbox_msg *msg);
/* Waits for a stage's answer. Any other than `kind` is the stage's own account of a failure. */
MUST_USE bool sandbox_msg_expect(int channel, enum sandbox_msg_kind kind, struct sandbox_msg *msg,
                                 struct error *err);
/* For a stage: tells the launcher why, and exits. */
_Noreturn void sandbox_msg_fail(const struct error *why);
