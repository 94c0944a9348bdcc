#include "policy/file/keeping.h"

#include "common/clock.h"
#include "common/quantity.h"
#include "policy/file/sections.h"

#define DEFAULT_REFRESH (10 * CLOCK_SECOND)
#define KUBERNETES_TOKEN "/var/run/secrets/kubernetes.io/serviceaccount/token"

char *section_vault_path(struct span text, struct error *err)
{
    AUTO_BUF struct buf path = {0};
    while (text.len) {
        struct span segment = span_take_until(&text, '/');
        if (span_equal(segment, SPAN(".")) || span_equal(segment, SPAN(".."))) {
            error_format(err, "a path in Vault has no . or ..; write it in full");
            return NULL;
        }
        buf_add_text(&path, segment.len && buf_len(&path) ? "/" : "");
        buf_add(&path, segment);
    }
    if (buf_len(&path))
        return span_dup(buf_span(&path));
    error_format(err, "the path in Vault is empty; name one");
    return NULL;
}

static bool read_path(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    char **path = into;
    mem_free(*path);
    *path = section_vault_path(node->text, err);
    return *path != NULL;
}

static bool is_visible(char c)
{
    return c > ' ' && c < 0x7f;
}

static bool read_word(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    if (!node->text.len || !span_all(node->text, is_visible))
        return FAIL(err, "this must be one word of visible ASCII; write it as Vault shows it");
    *(char **)into = span_dup(node->text);
    return true;
}

static bool read_address(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)reader;
    struct span url = node->text;
    while (span_ends_with(url, SPAN("/")))
        url.len--;
    struct span rest = url;
    bool has_scheme = span_take_prefix_nocase(&rest, SPAN("https://")) ||
                      span_take_prefix_nocase(&rest, SPAN("http://"));

    if (!has_scheme || !span_all(url, is_visible) || strpbrk(node->text.ptr, "@?#"))
        return FAIL(err, "Vault's address must be a URL with no password or query; write one like "
                         "https://vault.corp.example:8200");
    if (span_ends_with(rest, SPAN("/v1")))
        url.len -= strlen("/v1");
    *(char **)into = span_dup(url);
    return true;
}

static bool read_refresh(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)reader;
    int64_t *refresh = into;
    TRY(quantity_parse_duration(node->text, refresh, err));
    return *refresh >= CLOCK_SECOND || FAIL(err, "refresh is under a second; write 1s or more");
}

static bool read_login_source(struct reader *reader, const struct node *node, void *into,
                              struct error *err)
{
    source_free(into);
    TRY(section_source(reader, node, into, err));
    return ((struct source *)into)->kind != SOURCE_VAULT ||
           FAIL(err, "what logs in to Vault cannot be kept in Vault; name another source");
}

static bool read_role_id(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    struct vault_settings *vault = into;
    if (node->kind == NODE_MAP || section_is_source(node->text))
        return read_login_source(reader, node, &vault->role_source, err);
    return read_word(reader, node, &vault->role, err);
}

#define VAULT(name) .offset = offsetof(struct vault_settings, name)

static void set_login(struct vault_settings *vault, enum vault_method login, const char *mount)
{
    vault->login = login;
    vault->mount = mem_strdup(mount);
}

static bool read_approle(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)err;
    static const struct key keys[] = {
        {"role_id", read_role_id, SHAPE_TEXT_OR_MAP, "env:VAULT_ROLE_ID", .is_required = true},
        {"secret_id", read_login_source, SHAPE_TEXT_OR_MAP, "env:VAULT_SECRET_ID",
         .is_required = true, VAULT(proof)},
        {"mount", read_path, SHAPE_TEXT, "approle", VAULT(mount)},
        {0},
    };
    set_login(into, VAULT_APPROLE, "approle");
    reader_keys(reader, node, keys, into);
    return true;
}

static bool read_kubernetes(struct reader *reader, const struct node *node, void *into,
                            struct error *err)
{
    (void)err;
    static const struct key keys[] = {
        {"role", read_word, SHAPE_TEXT, "postern", .is_required = true, VAULT(role)},
        {"token", read_login_source, SHAPE_TEXT_OR_MAP, "file:" KUBERNETES_TOKEN, VAULT(proof)},
        {"mount", read_path, SHAPE_TEXT, "kubernetes", VAULT(mount)},
        {0},
    };
    struct vault_settings *vault = into;
    set_login(vault, VAULT_KUBERNETES, "kubernetes");
    vault->proof = (struct source){SOURCE_FILE, mem_strdup(KUBERNETES_TOKEN)};
    reader_keys(reader, node, keys, vault);
    return true;
}

static int has(const struct node *map, const char *key)
{
    const struct node *value = node_get(map, key);
    return value && value->kind != NODE_NULL;
}

bool section_vault(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"address", read_address, SHAPE_TEXT, "https://vault.corp.example:8200",
         .is_required = true, VAULT(address)},
        {"namespace", read_word, SHAPE_TEXT, "admin", VAULT(namespace)},
        {"refresh", read_refresh, SHAPE_TEXT, "10s", VAULT(refresh)},
        {"token", read_login_source, SHAPE_TEXT_OR_MAP, "env:VAULT_TOKEN", VAULT(proof)},
        {"approle", read_approle, SHAPE_MAP, "{role_id: ID, secret_id: env:VAULT_SECRET_ID}"},
        {"kubernetes", read_kubernetes, SHAPE_MAP, "{role: postern}"},
        {0},
    };
    struct vault_settings *vault = into;
    size_t earlier_mistakes = reader->diagnostics->total;
    int logins = has(node, "token") + has(node, "approle") + has(node, "kubernetes");

    vault->refresh = DEFAULT_REFRESH;
    if (logins <= 1)
        reader_keys(reader, node, keys, vault);
    return logins == 1 || reader->diagnostics->total > earlier_mistakes ||
           FAIL(err,
                "\"vault\" takes one way to log in; give one of token, approle and kubernetes");
}

static bool read_lock_source(struct reader *reader, const struct node *node, void *into,
                             struct error *err)
{
    TRY(section_source(reader, node, into, err));
    return ((struct source *)into)->kind != SOURCE_STORE ||
           FAIL(err, "what opens the store cannot be kept in the store; name another source");
}

static bool read_transit(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    if (!reader->policy->vault.refresh)
        return FAIL(err, "a transit key needs the policy's \"vault\"; add one with its address");
    AUTO_FREE char *path = section_vault_path(node->text, err);
    TRY(path);
    *(char **)into = mem_format("%s%s", strchr(path, '/') ? "" : "transit/", path);
    return true;
}

#define STORE(name) .offset = offsetof(struct store_settings, name)

bool section_store(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    static const struct key keys[] = {
        {"key", read_lock_source, SHAPE_TEXT_OR_MAP, "file:/etc/postern/store.key", STORE(source)},
        {"passphrase", read_lock_source, SHAPE_TEXT_OR_MAP, "env:PASSPHRASE", STORE(source)},
        {"transit", read_transit, SHAPE_TEXT, "postern", STORE(transit)},
        {0},
    };
    struct store_settings *store = into;
    if (has(node, "key") + has(node, "passphrase") + has(node, "transit") > 1)
        return FAIL(err, "\"store\" has one lock; give only one of key, passphrase and transit");

    reader_keys(reader, node, keys, store);
    store->lock = has(node, "key")          ? STORE_LOCK_KEY
                  : has(node, "passphrase") ? STORE_LOCK_PASSPHRASE
                  : has(node, "transit")    ? STORE_LOCK_TRANSIT
                                            : STORE_LOCK_DEFAULT;
    bool needs_vault = store->transit || store->source.kind == SOURCE_VAULT;
    return !needs_vault || !vault_settings_need_store(&reader->policy->vault) ||
           FAIL(err, "the store needs Vault, whose login is in the store; keep one elsewhere");
}
