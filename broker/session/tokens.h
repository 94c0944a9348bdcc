/*
 * What each token is worth. It is found, and saved, by its digest alone. A token that is finished
 * stays known for a while, so that its holder is told why, and for as long as an open exchange
 * carries it, so that revoking it still stops that exchange.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "broker/secrets/cache.h"
#include "common/digest.h"
#include "ipc/message.h"

#define TOKENS_ID_PREFIX "tok_"
#define TOKENS_ID_LENGTH 16
/* Per session: finished tokens that are remembered, and memory for the scopes of all. */
#define TOKENS_FINISHED_MAX 256
#define TOKENS_SCOPES_SIZE_MAX (256 * MIB)

enum token_state {
    TOKEN_LIVE,
    TOKEN_EXPIRED,
    TOKEN_USED_UP,
    TOKEN_REVOKED,
};

struct token {
    char id[TOKENS_ID_LENGTH + 1]; /* public: it is in records, and revokes the token */
    struct digest digest;
    struct wallet *wallet;
    struct cached_secret *holding;
    bool is_placeholder;
    char *text; /* of a placeholder that this broker made, for URLs in responses; else NULL */
    enum token_state state;

    struct rule_set *scope; /* NULL narrows nothing */
    uint64_t uses_left;     /* 0 while it is live means no limit */
    int64_t deadline;       /* on the steady clock */
    struct event *timer;

    size_t holders; /* its wallet, and open exchanges */
    TAILQ_ENTRY(token) link;
};

/* All tokens of the instance. */
struct tokens {
    struct table by_digest, by_id;
};

/* The tokens of one session. */
struct wallet {
    struct tokens *all;
    TAILQ_HEAD(token_list, token) placeholders, minted, finished;
    struct table placeholder_by_name; /* of its credential; those that are live and have a text */
    size_t minted_count, finished_count, scopes_size;
};

void tokens_free(struct tokens *tokens);
void wallet_init(struct wallet *wallet, struct tokens *all);
/* No exchange may hold any of its tokens. */
void wallet_free(struct wallet *wallet);
/* Whether a token with this scope fits, if need be once finished tokens are forgotten. */
MUST_USE bool wallet_make_room(struct wallet *wallet, const struct rule_set *scope);

/* Both add the new token's text to `text`. */
struct token *tokens_new_placeholder(struct wallet *wallet, struct cached_secret *holding,
                                     struct buf *text);
struct token_terms {
    struct rule_set *scope; /* the token takes it */
    int64_t ttl;
    uint64_t uses;
};
struct token *tokens_mint(struct wallet *wallet, struct cached_secret *holding,
                          struct token_terms terms, struct event_base *loop, struct buf *text);

/* Puts back a saved placeholder. False if the id is malformed or either name is taken. */
MUST_USE bool tokens_restore(struct wallet *wallet, struct cached_secret *holding, const char *id,
                             const struct digest *digest);

/* Both give NULL for a token that is not known. */
struct token *tokens_find(const struct tokens *tokens, struct span text);
struct token *tokens_find_id(const struct tokens *tokens, struct span id);

/* The text of the wallet's live placeholder for a credential, or NULL if none is known. */
const char *tokens_placeholder_text(const struct wallet *wallet,
                                    const struct cached_secret *holding);

enum token_state tokens_state(const struct token *token, int64_t now);
void tokens_spend(struct token *token);
void tokens_revoke(struct token *token);

void tokens_hold(struct token *token);
void tokens_release(struct token *token);
