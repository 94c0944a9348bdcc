/* A request as the broker judges it, and the outcome. Judging changes nothing but the ruling. */
#pragma once

#include "broker/proxy_link.h"
#include "broker/session/tokens.h"

#define REQUEST_ID_SIZE 32

struct request {
    struct session *session; /* NULL if the caller is not known */
    int64_t time;            /* on the steady clock */
    struct target target;
    const struct span *overrides;
    size_t override_count;
    const struct auth_slot *slots;
    size_t slot_count;
};

/* One secret that a request carries. */
struct use {
    struct cached_secret *holding;
    struct token *token;    /* NULL if the credential's `add` brings it */
    struct auth_slot claim; /* where the token stands */
    uint64_t version;       /* of the holding's value that was leased; 0 before the lease */
};

/* A ruling starts zeroed. What it points to lasts until the next message is handled. */
struct decision {
    const struct rule *rule; /* the one that decided, if any did */
    bool asks;               /* it is an `ask` rule */
    bool is_guarded;         /* some credential names the host */
    bool allows_foreign;
    struct use uses[MESSAGE_AUTHS_MAX];
    size_t use_count;
    struct span signing_scope; /* if one of the uses is an AWS signature */

    enum refusal refusal;
    const char *decider; /* for the record, if it is not the agent's rules that refuse */
    struct use culprit;  /* the credential and token that a refusal is about, if any */
    struct buf message, hint;
};

void decision_free(struct decision *decision);
#define AUTO_DECISION AUTO(decision_free)

/* Both return false, so that a check can end with `return ruling_refuse(...)`. */
bool decision_refuse(struct decision *decision, enum refusal refusal, const char *format, ...)
    PRINTF_LIKE(3, 4);
bool decision_hint(struct decision *decision, const char *format, ...) PRINTF_LIKE(2, 3);
/* Makes the hint the tightest rule that allows the request. */
bool decision_hint_rule(struct decision *decision, const struct request *request);

/* Sends a refusal as REFUSE or ABORT, with any token in its texts masked. */
void decision_send(struct decision *decision, struct proxy_link *proxy, enum message_type type,
                   uint64_t id, const char *request_id);

/* The path as it was sent, or decoded into `scratch` if escapes would hide a token from masking. */
struct span request_plain_path(const struct request *request, struct buf *scratch);
