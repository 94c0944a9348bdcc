/*
 * Tokens: the placeholders and minted tokens that an agent holds in place of secrets. A token is
 * looked up by its digest. One that has ended stays known for a while, so that its holder is told
 * why, and for as long as an open request carries it, so that revoking it still stops that request.
 */
#pragma once

#include <event2/event.h>
#include <jansson.h>
#include <sys/queue.h>

#include "broker/secrets/cache.h"
#include "common/digest.h"
#include "policy/rules/rule_set.h"

#define TOKEN_ID_LENGTH 16
/* Per session: how many ended tokens are remembered, and the memory for the scopes of all. */
#define TOKENS_ENDED_MAX 256
#define TOKENS_SCOPES_SIZE_MAX (256 * MIB)

struct session;

enum token_state {
    TOKEN_LIVE,
    TOKEN_EXPIRED,
    TOKEN_USED_UP,
    TOKEN_REVOKED,
};

/* Only tokens.c changes one. */
struct token {
    char id[TOKEN_ID_LENGTH + 1]; /* not secret: it is in audit records, and revokes the token */
    struct digest digest;
    struct session *session;
    struct cached_secret *secret; /* the one that it stands for */
    bool is_placeholder;
    struct rule_set *scope; /* NULL narrows nothing */
    enum token_state state; /* ask token_state_at, which also sees expiry */
    uint64_t uses_left;     /* 0 while it is live means no limit */
    int64_t deadline;       /* on the steady clock */

    struct session_tokens *owner;
    char *text; /* of a placeholder that this broker made; else NULL */
    struct event *timer;
    size_t references; /* its owner's, and those of open requests */
    TAILQ_ENTRY(token) link;
};

/* The index of all the instance's tokens. Each session's scopes may take `scopes_size_max`. */
ALLOCATES struct token_index *token_index_new(struct event_base *loop, size_t scopes_size_max);
void token_index_free(struct token_index *index);
size_t token_index_count(const struct token_index *index);
/* Both give NULL for a token that is not known. */
struct token *token_find_by_text(const struct token_index *index, struct span text);
struct token *token_find_by_id(const struct token_index *index, struct span id);

/* The tokens of one session. */
ALLOCATES struct session_tokens *session_tokens_new(struct token_index *index,
                                                    struct session *session);
/* No request may still hold one of them. */
void session_tokens_free(struct session_tokens *tokens);
size_t session_tokens_count_minted(const struct session_tokens *tokens);

const struct token *token_new_placeholder(struct session_tokens *tokens,
                                          struct cached_secret *secret);
/* The text of the live placeholder for a secret, or NULL if this broker did not make one. */
const char *token_placeholder_text(const struct session_tokens *tokens,
                                   const struct cached_secret *secret);
/* A new list of the live placeholders, for storage; and the way back. */
json_t *token_save_placeholders(const struct session_tokens *tokens);
MUST_USE bool token_restore_placeholders(struct session_tokens *tokens, const json_t *list,
                                         struct secret_cache *secrets, struct error *err);

struct token_limits {
    struct rule_set *scope; /* or NULL */
    int64_t ttl;
    uint64_t uses; /* 0 for no limit */
};

/* Takes the scope, and adds the token's text to `text`. NULL if there is no room for the scope. */
MUST_USE struct token *token_new_minted(struct session_tokens *tokens, struct cached_secret *secret,
                                        struct token_limits limits, struct buf *text,
                                        struct error *err);

enum token_state token_state_at(const struct token *token, int64_t now);
void token_spend(struct token *token);
/* For session.c, which also stops the requests that carry the token. */
void token_revoke(struct token *token);

void token_ref(struct token *token);
void token_unref(struct token *token);
