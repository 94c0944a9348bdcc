#include "broker/session/tokens.h"

#include "broker/session/scope.h"
#include "common/json.h"
#include "common/random.h"
#include "common/timer.h"
#include "common/token.h"

#define ID_PREFIX "tok_"
#define ID_RANDOM_LENGTH (TOKEN_ID_LENGTH - (sizeof ID_PREFIX - 1))

struct token_index {
    struct event_base *loop;
    size_t scopes_size_max;
    struct table by_digest, by_id;
};

struct session_tokens {
    struct token_index *index;
    struct session *session;
    TAILQ_HEAD(token_list, token) placeholders, minted, ended;
    struct table placeholder_by_secret; /* those that are live and have a text */
    size_t minted_count, ended_count, scopes_size;
};

struct token_index *token_index_new(struct event_base *loop, size_t scopes_size_max)
{
    struct token_index *index = NEW(struct token_index);
    *index = (struct token_index){loop, scopes_size_max};
    return index;
}

void token_index_free(struct token_index *index)
{
    table_free(&index->by_digest, NULL);
    table_free(&index->by_id, NULL);
    mem_free(index);
}

size_t token_index_count(const struct token_index *index)
{
    return index->by_id.count;
}

struct token *token_find_by_text(const struct token_index *index, struct span text)
{
    struct digest digest = digest_of(text);
    return table_get(&index->by_digest, TABLE_KEY(digest));
}

struct token *token_find_by_id(const struct token_index *index, struct span id)
{
    return table_get(&index->by_id, id);
}

struct session_tokens *session_tokens_new(struct token_index *index, struct session *session)
{
    struct session_tokens *tokens = NEW(struct session_tokens);
    *tokens = (struct session_tokens){index, session};
    TAILQ_INIT(&tokens->placeholders);
    TAILQ_INIT(&tokens->minted);
    TAILQ_INIT(&tokens->ended);
    return tokens;
}

static void drop_oldest(struct token_list *list)
{
    struct token *token = TAILQ_FIRST(list);
    TAILQ_REMOVE(list, token, link);
    token_unref(token);
}

void session_tokens_free(struct session_tokens *tokens)
{
    struct token_list *lists[] = {&tokens->placeholders, &tokens->minted, &tokens->ended};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        while (!TAILQ_EMPTY(lists[i]))
            drop_oldest(lists[i]);
    }
    table_free(&tokens->placeholder_by_secret, NULL);
    mem_free(tokens);
}

size_t session_tokens_count_minted(const struct session_tokens *tokens)
{
    return tokens->minted_count;
}

static struct token *add(struct session_tokens *tokens, struct token_list *list,
                         struct cached_secret *secret, const char *id, struct digest digest)
{
    struct token *token = NEW(struct token);
    memcpy(token->id, id, TOKEN_ID_LENGTH);
    token->digest = digest;
    token->session = tokens->session;
    token->secret = secret;
    token->is_placeholder = list == &tokens->placeholders;
    token->deadline = INT64_MAX;
    token->owner = tokens;
    token->references = 1;
    TAILQ_INSERT_TAIL(list, token, link);
    table_put(&tokens->index->by_digest, TABLE_KEY(token->digest), token);
    table_put(&tokens->index->by_id, span_of(token->id), token);
    return token;
}

/* `text` must be empty. P1: the token is random, and tells nothing about the secret. */
static struct token *add_random(struct session_tokens *tokens, struct token_list *list,
                                struct cached_secret *secret, struct buf *text)
{
    /* One draw serves for the id and the token, since each is a system call. */
    char drawn[ID_RANDOM_LENGTH + TOKEN_RANDOM_LENGTH + 1];
    char id[TOKEN_ID_LENGTH + 1] = ID_PREFIX;
    random_text(drawn, sizeof drawn - 1);
    memcpy(id + strlen(ID_PREFIX), drawn, ID_RANDOM_LENGTH);

    buf_add_text(text, cached_secret_credential(secret)->prefix);
    buf_add_text(text, TOKEN_MARK);
    buf_add_text(text, drawn + ID_RANDOM_LENGTH);
    explicit_bzero(drawn, sizeof drawn);
    return add(tokens, list, secret, id, digest_of(buf_span(text)));
}

const struct token *token_new_placeholder(struct session_tokens *tokens,
                                          struct cached_secret *secret)
{
    AUTO_BUF struct buf text = {0};
    struct token *token = add_random(tokens, &tokens->placeholders, secret, &text);
    token->text = span_dup(buf_span(&text));
    table_put(&tokens->placeholder_by_secret, TABLE_KEY(secret), token);
    return token;
}

const char *token_placeholder_text(const struct session_tokens *tokens,
                                   const struct cached_secret *secret)
{
    const struct token *token = table_get(&tokens->placeholder_by_secret, TABLE_KEY(secret));
    return token ? token->text : NULL;
}

json_t *token_save_placeholders(const struct session_tokens *tokens)
{
    json_t *list = mem_check(json_array());
    const struct token *token;

    TAILQ_FOREACH (token, &tokens->placeholders, link) {
        AUTO_FREE char *digest = digest_to_hex(&token->digest);
        json_array_append_new(list, json_pack("{s:s, s:s, s:s}", "id", token->id, "credential",
                                              cached_secret_name(token->secret), "sha256", digest));
    }
    return list;
}

bool token_restore_placeholders(struct session_tokens *tokens, const json_t *list,
                                struct secret_cache *secrets, struct error *err)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *saved = json_array_get(list, i);
        const char *id = json_text(saved, "id"), *name = json_text(saved, "credential");
        struct digest digest;

        if (span_of(id).len != TOKEN_ID_LENGTH || token_find_by_id(tokens->index, span_of(id)) ||
            !name || !digest_from_hex(&digest, json_text(saved, "sha256")) ||
            table_get(&tokens->index->by_digest, TABLE_KEY(digest)))
            return FAIL(err, "a placeholder in the file is damaged");
        add(tokens, &tokens->placeholders, secret_cache_get(secrets, name), id, digest);
    }
    return true;
}

/* The token itself outlives this call; the one that ended longest ago may not. */
static void end(struct token *token, enum token_state state)
{
    struct session_tokens *tokens = token->owner;
    bool was_live = token->state == TOKEN_LIVE;

    token->state = state;
    if (!was_live)
        return;
    TAILQ_REMOVE(token->is_placeholder ? &tokens->placeholders : &tokens->minted, token, link);
    tokens->minted_count -= !token->is_placeholder;
    timer_free(TAKE(token->timer));
    if (token->text)
        table_remove(&tokens->placeholder_by_secret, TABLE_KEY(token->secret));

    if (tokens->ended_count == TOKENS_ENDED_MAX)
        drop_oldest(&tokens->ended);
    else
        tokens->ended_count++;
    TAILQ_INSERT_TAIL(&tokens->ended, token, link);
}

static void on_expiry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    end(context, TOKEN_EXPIRED);
}

/* Forgets ended tokens until there is room for a scope of this size. */
static bool make_room(struct session_tokens *tokens, size_t size)
{
    for (; tokens->scopes_size + size > tokens->index->scopes_size_max; tokens->ended_count--) {
        REQUIRE(tokens->ended_count);
        drop_oldest(&tokens->ended);
    }
    return true;
}

struct token *token_new_minted(struct session_tokens *tokens, struct cached_secret *secret,
                               struct token_limits limits, struct buf *text, struct error *err)
{
    size_t size = scope_size(limits.scope);
    if (!make_room(tokens, size)) {
        scope_free(limits.scope);
        error_format(err, "the scopes of this session's tokens are too large; revoke some tokens");
        return NULL;
    }
    struct token *token = add_random(tokens, &tokens->minted, secret, text);
    token->scope = limits.scope;
    token->uses_left = limits.uses;
    token->deadline = clock_steady() + limits.ttl;
    token->timer = mem_check(evtimer_new(tokens->index->loop, on_expiry, token));
    timer_set(token->timer, limits.ttl);
    tokens->minted_count++;
    tokens->scopes_size += size;
    return token;
}

enum token_state token_state_at(const struct token *token, int64_t now)
{
    /* P4: the timer is late after a suspend or in a long turn of the loop, so it is not enough. */
    return token->state == TOKEN_LIVE && now >= token->deadline ? TOKEN_EXPIRED : token->state;
}

void token_spend(struct token *token)
{
    if (token->uses_left && --token->uses_left == 0) /* P4 */
        end(token, TOKEN_USED_UP);
}

void token_revoke(struct token *token)
{
    end(token, TOKEN_REVOKED);
}

void token_ref(struct token *token)
{
    token->references++;
}

void token_unref(struct token *token)
{
    if (--token->references)
        return;
    struct session_tokens *tokens = token->owner;
    table_remove(&tokens->index->by_digest, TABLE_KEY(token->digest));
    table_remove(&tokens->index->by_id, span_of(token->id));
    tokens->scopes_size -= scope_size(token->scope);
    scope_free(token->scope);
    timer_free(token->timer);
    mem_free(token->text);
    mem_free(token);
}
