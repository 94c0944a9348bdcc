#include "broker/session/tokens.h"

#include "broker/session/scope.h"
#include "common/clock.h"
#include "common/random.h"
#include "common/timer.h"
#include "common/token.h"

void tokens_free(struct tokens *tokens)
{
    table_free(&tokens->by_digest, NULL);
    table_free(&tokens->by_id, NULL);
}

void wallet_init(struct wallet *wallet, struct tokens *all)
{
    *wallet = (struct wallet){.all = all};
    TAILQ_INIT(&wallet->placeholders);
    TAILQ_INIT(&wallet->minted);
    TAILQ_INIT(&wallet->finished);
}

static void drop_first(struct token_list *list)
{
    struct token *token = TAILQ_FIRST(list);
    TAILQ_REMOVE(list, token, link);
    tokens_release(token);
}

void wallet_free(struct wallet *wallet)
{
    struct token_list *lists[] = {&wallet->placeholders, &wallet->minted, &wallet->finished};
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        while (!TAILQ_EMPTY(lists[i]))
            drop_first(lists[i]);
    }
    table_free(&wallet->placeholder_by_name, NULL);
}

static struct token *add(struct wallet *wallet, struct token_list *list,
                         struct cached_secret *holding, const char *id, const struct digest *digest)
{
    struct token *token = NEW(struct token);
    memcpy(token->id, id, TOKENS_ID_LENGTH);
    token->digest = *digest;
    token->wallet = wallet;
    token->holding = holding;
    token->is_placeholder = list == &wallet->placeholders;
    token->deadline = INT64_MAX;
    token->holders = 1;
    TAILQ_INSERT_TAIL(list, token, link);
    table_put(&wallet->all->by_digest, TABLE_KEY(token->digest), token);
    table_put(&wallet->all->by_id, span_of(token->id), token);
    return token;
}

static struct token *add_random(struct wallet *wallet, struct token_list *list,
                                struct cached_secret *holding, struct buf *text)
{
    /* One draw serves both, since each is a system call. */
    enum {
        ID_RANDOM_LENGTH = TOKENS_ID_LENGTH - (sizeof TOKENS_ID_PREFIX - 1)
    };
    char drawn[ID_RANDOM_LENGTH + TOKEN_RANDOM_LENGTH + 1];
    char id[TOKENS_ID_LENGTH + 1] = TOKENS_ID_PREFIX;
    random_text(drawn, sizeof drawn - 1);
    memcpy(id + strlen(TOKENS_ID_PREFIX), drawn, ID_RANDOM_LENGTH);

    size_t start = buf_len(text);
    buf_add_text(text, cached_secret_credential(holding)->prefix);
    buf_add_text(text, TOKEN_MARK);
    buf_add_text(text, drawn + ID_RANDOM_LENGTH);
    explicit_bzero(drawn, sizeof drawn);

    struct digest digest = digest_of(span_skip(buf_span(text), start));
    return add(wallet, list, holding, id, &digest);
}

struct token *tokens_new_placeholder(struct wallet *wallet, struct cached_secret *holding,
                                     struct buf *text)
{
    size_t start = buf_len(text);
    struct token *token = add_random(wallet, &wallet->placeholders, holding, text);
    token->text = span_dup(span_skip(buf_span(text), start));
    table_put(&wallet->placeholder_by_name, span_of(cached_secret_name(holding)), token);
    return token;
}

const char *tokens_placeholder_text(const struct wallet *wallet,
                                    const struct cached_secret *holding)
{
    const struct token *token =
        table_get(&wallet->placeholder_by_name, span_of(cached_secret_name(holding)));
    return token ? token->text : NULL;
}

bool tokens_restore(struct wallet *wallet, struct cached_secret *holding, const char *id,
                    const struct digest *digest)
{
    REQUIRE(strlen(id) == TOKENS_ID_LENGTH && !tokens_find_id(wallet->all, span_of(id)));
    REQUIRE(!table_get(&wallet->all->by_digest, TABLE_KEY(*digest)));
    add(wallet, &wallet->placeholders, holding, id, digest);
    return true;
}

/* The token itself outlives this call; the one that finished longest ago may not. */
static void finish(struct token *token, enum token_state state)
{
    struct wallet *wallet = token->wallet;
    bool was_live = token->state == TOKEN_LIVE;

    token->state = state;
    if (!was_live)
        return;
    TAILQ_REMOVE(token->is_placeholder ? &wallet->placeholders : &wallet->minted, token, link);
    wallet->minted_count -= !token->is_placeholder;
    timer_free(TAKE(token->timer));
    if (token->text)
        table_remove(&wallet->placeholder_by_name, span_of(cached_secret_name(token->holding)));

    if (wallet->finished_count == TOKENS_FINISHED_MAX)
        drop_first(&wallet->finished);
    else
        wallet->finished_count++;
    TAILQ_INSERT_TAIL(&wallet->finished, token, link);
}

bool wallet_make_room(struct wallet *wallet, const struct rule_set *scope)
{
    size_t size = scope_whole_size(scope);
    for (; wallet->scopes_size + size > TOKENS_SCOPES_SIZE_MAX; wallet->finished_count--) {
        REQUIRE(wallet->finished_count);
        drop_first(&wallet->finished);
    }
    return true;
}

static void on_expiry(evutil_socket_t fd, short what, void *context)
{
    (void)fd, (void)what;
    finish(context, TOKEN_EXPIRED);
}

struct token *tokens_mint(struct wallet *wallet, struct cached_secret *holding,
                          struct token_terms terms, struct event_base *loop, struct buf *text)
{
    struct token *token = add_random(wallet, &wallet->minted, holding, text);
    token->scope = terms.scope;
    token->uses_left = terms.uses;
    token->deadline = clock_steady() + terms.ttl;
    token->timer = mem_check(evtimer_new(loop, on_expiry, token));
    timer_set(token->timer, terms.ttl);
    wallet->minted_count++;
    wallet->scopes_size += scope_whole_size(token->scope);
    return token;
}

struct token *tokens_find(const struct tokens *tokens, struct span text)
{
    struct digest digest = digest_of(text);
    return table_get(&tokens->by_digest, TABLE_KEY(digest));
}

struct token *tokens_find_id(const struct tokens *tokens, struct span id)
{
    return table_get(&tokens->by_id, id);
}

enum token_state tokens_state(const struct token *token, int64_t now)
{
    /* The timer is late after a suspend, or in a long turn. */
    return token->state == TOKEN_LIVE && now >= token->deadline ? TOKEN_EXPIRED : token->state;
}

void tokens_spend(struct token *token)
{
    if (token->uses_left && --token->uses_left == 0)
        finish(token, TOKEN_USED_UP);
}

void tokens_revoke(struct token *token)
{
    finish(token, TOKEN_REVOKED);
}

void tokens_hold(struct token *token)
{
    token->holders++;
}

void tokens_release(struct token *token)
{
    if (--token->holders)
        return;
    struct wallet *wallet = token->wallet;
    table_remove(&wallet->all->by_digest, TABLE_KEY(token->digest));
    table_remove(&wallet->all->by_id, span_of(token->id));
    wallet->scopes_size -= scope_whole_size(token->scope);
    scope_free(token->scope);
    timer_free(token->timer);
    mem_free(token->text);
    mem_free(token);
}
