/*
 * What the launcher and the stages of a sandbox say to each other, on CHANNEL_FD. All are the same
 * program, and a note is one packet with at most one descriptor. The command never has the socket.
 */
#pragma once

#include "sandbox/words.h"

enum note_kind {
    /* To the back end's own stage */
    NOTE_BIND,    /* text: an address; number: a port; option: whether it is for datagrams */
    NOTE_KEEP,    /* fd, to be left open as descriptor `number` */
    NOTE_LIMIT,   /* option: a control; number: its limit, for whichever stage gets this */
    NOTE_OVERLAY, /* fd: words for overlay_mount */
    NOTE_ENTER,   /* fd: the words to execute */
    NOTE_NETWORK, /* fd: words, which are the firewall's rules and then addresses for loopback */
    NOTE_DEMANDS, /* fd: plan.demands */
    /* To the proxy's keeper, which also takes SIGNAL */
    NOTE_BECOME, /* number: a user; option: a group. It comes first, and READY answers it */
    NOTE_START,  /* text: the program; fd: its channel */
    /* To init */
    NOTE_CONFINE, /* number: the controls requested */
    NOTE_STREAM,  /* fd: the command's descriptor `number`; those not sent are the terminal */
    NOTE_FILES,   /* fd: job.files; text: the home folder */
    NOTE_ENVIRONMENT,
    NOTE_WRITES,   /* fd: a socket, on which notes of this kind go both ways: see init/author.h */
    NOTE_RUN,      /* fd: job.command; option: whether it is in the terminal's foreground */
    NOTE_SIGNAL,   /* number */
    NOTE_CONTINUE, /* option: as for RUN */
    /* To the launcher */
    NOTE_BOUND,    /* fd: the socket for the oldest BIND */
    NOTE_SETTLED,  /* the rules hold, and the demands are met */
    NOTE_STARTED,  /* number: the process */
    NOTE_APPLIED,  /* number: controls */
    NOTE_TERMINAL, /* fd: the master side */
    NOTE_READY,    /* fd: a pidfd of init, readable once nothing in the sandbox lives */
    NOTE_FAILED,   /* text */
    NOTE_STOPPED,  /* number: the signal */
    NOTE_EXITED,   /* number: the status as a shell gives it; text: why it never ran, if so */
};

struct note {
    enum note_kind kind;
    unsigned option;
    uint64_t number;
    struct error text;
    int fd; /* 0 for none; the sender keeps its own */
};

MUST_USE bool note_send(int channel, const struct note *note, struct error *err);
/* With the packed words as its descriptor. */
MUST_USE bool note_send_words(int channel, struct note note, const struct words *words,
                              struct error *err);
/* Waits for one. False when the peer has gone. The descriptor is closed on exec, or is -1. */
MUST_USE bool note_receive(int channel, struct note *note);
/* Waits for a stage's answer. Any other than `kind` is the stage's own account of a failure. */
MUST_USE bool note_expect(int channel, enum note_kind kind, struct note *note, struct error *err);
/* For a stage: tells the launcher why, and exits. */
_Noreturn void note_fail(const struct error *why);
