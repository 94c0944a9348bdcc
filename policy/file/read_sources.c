/*
 * Sources of secrets, `vault` and `store`. People paste the secret itself where its source belongs,
 * so no error repeats the text or a command's arguments (P1).
 */
#include <limits.h>
#include <stdlib.h>

#include "common/clock.h"
#include "common/quantity.h"
#include "common/variable.h"
#include "policy/file/load.h"
#include "policy/file/sections.h"

/* `command:`, as a line, a list or a map. No shell is involved. */

#define COMMAND_DEFAULT_TIMEOUT (30 * CLOCK_SECOND)
#define COMMAND_DEFAULT_CACHE (CLOCK_SECOND * 60 * 15)
#define COMMAND_TIMEOUT_MAX (CLOCK_SECOND * 60 * 10)

/* A bare name is looked for on PATH when it is run. */
static bool add_word(const struct policy_reader *reader, struct source *source, struct span word,
                     struct error *err)
{
    if (source->where)
        strlist_take(&source->arguments, span_dup(word));
    else if (word.len == 0)
        return FAIL(err, "the program's name is empty; write one like command:gh auth token");
    else
        source->where = span_contains(word, '/') ? reader_path(reader, word, err) : span_dup(word);
    return source->where != NULL;
}

/* Quotes and backslashes work as in a shell. A shell's other special characters must be quoted. */
static bool take_word(struct span *text, struct buf *word, struct error *err)
{
    char quote = 0;
    while (text->len && (quote || !ascii_is_space(text->ptr[0]))) {
        char c = span_take(text, 1).ptr[0];
        if (c == '\\' && text->len && (!quote || (quote == '"' && strchr("\"\\$`", text->ptr[0]))))
            buf_add(word, span_take(text, 1));
        else if (quote ? c == quote : c == '"' || c == '\'')
            quote = (char)(quote ? 0 : c);
        else if (!quote && strchr("|&;<>$`", c))
            return FAIL(err,
                        "no shell runs a command, so %c means nothing there; put it in quotes "
                        "to pass it on, or write sh -c '...'",
                        c);
        else
            buf_add_byte(word, c);
    }
    return !quote || FAIL(err, "a quote in the command is not closed; add the second %c", quote);
}

static bool read_words(const struct policy_reader *reader, struct span text, struct source *source,
                       struct error *err)
{
    for (span_take_while(&text, ascii_is_space); text.len; span_take_while(&text, ascii_is_space)) {
        AUTO_BUF struct buf word = {0};
        TRY(take_word(&text, &word, err) && add_word(reader, source, buf_span(&word), err));
    }
    return true;
}

static bool read_list(const struct policy_reader *reader, const struct node *list,
                      struct source *source, struct error *err)
{
    for (size_t i = 0; i < list->count; i++) {
        if (list->entries[i].value->kind != NODE_TEXT)
            return FAIL(err, "word %zu of the command is not text; put it in quotes", i + 1);
        TRY(add_word(reader, source, list->entries[i].value->text, err));
    }
    return true;
}

static bool read_text(const struct policy_reader *reader, struct span text, struct source *source,
                      struct error *err)
{
    if (!span_starts_with(text, SPAN("[")))
        return read_words(reader, text, source, err);

    struct position ignored;
    AUTO_NODE_TREE struct node_tree list = {0};
    if (!node_tree_parse(&list, text, &ignored, err) || list.root->kind != NODE_LIST)
        return FAIL(err, "the command's list is not well formed; write one like "
                         "[\"gh\", \"auth\", \"token\"]");
    return read_list(reader, list.root, source, err);
}

static bool read_command(const struct policy_reader *reader, const struct node *node,
                         struct source *source, struct error *err)
{
    source->kind = SOURCE_COMMAND;
    source->timeout = COMMAND_DEFAULT_TIMEOUT;
    source->cache = COMMAND_DEFAULT_CACHE;
    TRY(node->kind == NODE_LIST ? read_list(reader, node, source, err)
                                : read_text(reader, node->text, source, err));
    return source->where || FAIL(err, "the command is empty; write one like command:gh auth token");
}

static bool parse_command(const struct policy_reader *reader, struct span text,
                          struct source *source, struct error *err)
{
    return read_command(reader, &(struct node){NODE_TEXT, .text = text}, source, err);
}

static KEY_READER(read_timeout)
{
    int64_t *timeout = into;
    TRY(quantity_parse_duration(node->text, timeout, err));
    return (*timeout > 0 && *timeout <= COMMAND_TIMEOUT_MAX) ||
           FAIL(err, "a command's timeout must be above 0 and at most 10m; write one like 30s");
}

static KEY_READER(read_cache)
{
    return quantity_parse_duration(node->text, into, err);
}

static KEY_READER(read_command_map)
{
    static const struct key_spec keys[] = {
        /* The list has been read as a whole, since reader_keys would skip its nulls. */
        {"command", reader_skip, SHAPE_TEXTS, "[gh, auth, token]"},
        {"timeout", read_timeout, SHAPE_TEXT, "30s", .offset = offsetof(struct source, timeout)},
        {"cache", read_cache, SHAPE_TEXT, "15m", .offset = offsetof(struct source, cache)},
        {0},
    };
    const struct node *command = node_get(node, "command");
    if (!command)
        return FAIL(err, "only a command is written as a map; write another source as one word, "
                         "like env:NAME, with no space after the colon");
    TRY(read_command(reader, command, into, err));
    reader_keys(reader, node, keys, into);
    return true;
}

/* The other sources. */

/* Where a command outside the service, such as `postern secret set`, finds its credentials. */
#define UNIT_CREDENTIALS "/run/credentials/postern.service"

static bool parse_variable(const struct policy_reader *reader, struct span text,
                           struct source *source, struct error *err)
{
    (void)reader;
    if (!variable_is_valid(text) || variable_looks_random(text))
        return FAIL(err, "env: takes the name of a variable, not its value; write one like "
                         "env:API_KEY, with no $");
    source->where = span_dup(text);
    return true;
}

static bool parse_file(const struct policy_reader *reader, struct span text, struct source *source,
                       struct error *err)
{
    if (span_starts_with(text, SPAN("///")))
        span_take(&text, strlen("//")); /* a pasted file:// URL */
    source->where = reader_path(reader, text, err);
    return source->where != NULL;
}

static bool is_credential_name_char(char c)
{
    return ascii_is_alnum(c) || (c && strchr("_-.@", c));
}

static bool parse_systemd(const struct policy_reader *reader, struct span text,
                          struct source *source, struct error *err)
{
    (void)reader;
    const char *directory = getenv("CREDENTIALS_DIRECTORY");
    if (!text.len || text.len > NAME_MAX || text.ptr[0] == '.' ||
        !span_all(text, is_credential_name_char))
        return FAIL(err,
                    "systemd: takes the name that LoadCredential= gives a secret, not a path or "
                    "the secret; write one like systemd:billing-key");
    source->where =
        mem_format("%s/%.*s", directory && directory[0] == '/' ? directory : UNIT_CREDENTIALS,
                   (int)text.len, text.ptr);
    return true;
}

/* Moves the text after the last '#' into the source. */
static bool take_field(struct span *text, struct source *source)
{
    const char *mark = memrchr(text->ptr, '#', text->len);
    REQUIRE(mark);
    struct span field = span_trim(span_skip(*text, (size_t)(mark - text->ptr) + 1));
    *text = span_trim(span_head(*text, (size_t)(mark - text->ptr)));
    source->field = span_dup(field);
    return field.len > 0;
}

static bool parse_dotenv(const struct policy_reader *reader, struct span text,
                         struct source *source, struct error *err)
{
    if (!take_field(&text, source))
        return FAIL(err, "dotenv: takes a file and a key; write one like dotenv:.env#API_KEY, with "
                         "no space before the #");
    return parse_file(reader, text, source, err);
}

static bool parse_json(const struct policy_reader *reader, struct span text, struct source *source,
                       struct error *err)
{
    if (!take_field(&text, source))
        return FAIL(err,
                    "json: takes a file and a field; write one like json:auth.json#tokens.key, "
                    "with no space before the #");
    return parse_file(reader, text, source, err);
}

static bool parse_store(const struct policy_reader *reader, struct span text, struct source *source,
                        struct error *err)
{
    (void)reader;
    TRY(source_check_store_name(text, err));
    source->where = span_dup(text);
    return true;
}

/* A path in Vault without the slashes around it, for mem_free. */
static char *parse_vault_path(struct span text, struct error *err)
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

static bool parse_vault(const struct policy_reader *reader, struct span text, struct source *source,
                        struct error *err)
{
    if (!reader->policy->vault.refresh)
        return FAIL(err, "a vault: source needs the policy's \"vault\"; add one like vault: "
                         "{address: URL, token: env:VAULT_TOKEN}");
    if (take_field(&text, source))
        TRY(source->where = parse_vault_path(text, err));
    return (source->where && strchr(source->where, '/')) ||
           FAIL(err, "vault: takes a mount, a path and a field; write one like "
                     "vault:secret/billing#key, with no space before the #");
}

static const struct source_syntax {
    enum source_kind kind;
    bool (*parse)(const struct policy_reader *, struct span, struct source *, struct error *);
    const char *alias; /* for another way to name a source of that kind */
} schemes[] = {
    {SOURCE_ENV, parse_variable},
    {SOURCE_FILE, parse_file},
    {SOURCE_FILE, parse_systemd, "systemd"},
    {SOURCE_DOTENV, parse_dotenv},
    {SOURCE_JSON, parse_json},
    {SOURCE_COMMAND, parse_command},
    {SOURCE_STORE, parse_store},
    {SOURCE_VAULT, parse_vault},
};

/* NULL if the text starts with no scheme. */
static const struct source_syntax *take_scheme(struct span *text)
{
    struct span name = span_trim(span_take_until(text, ':'));
    for (size_t i = 0; i < COUNT_OF(schemes); i++) {
        if (span_equal_nocase(name, span_of(schemes[i].alias ?: source_scheme(schemes[i].kind))))
            return &schemes[i];
    }
    return NULL;
}

/* Whether the text starts like a source, as in env:NAME. */
static bool is_source(struct span text)
{
    return span_contains(text, ':') && take_scheme(&text);
}

static bool parse_source(struct policy_reader *reader, const struct node *node,
                         struct source *source, struct error *err)
{
    if (node->kind == NODE_MAP)
        return read_command_map(reader, node, source, err);

    struct span text = node->text;
    const struct source_syntax *scheme = take_scheme(&text);
    if (!scheme)
        return FAIL(err,
                    "this must say where the secret is kept, and never hold the secret itself; "
                    "write env:NAME or file:PATH, or use dotenv:, json:, "
                    "command:, store:, vault: or systemd:");
    source->kind = scheme->kind;
    return scheme->parse(reader, span_trim(text), source, err);
}

KEY_READER(section_source)
{
    struct source *source = into;
    *source = (struct source){0};
    if (parse_source(reader, node, source, err))
        return true;
    source_free(source);
    return false;
}

/* `vault` and `store`. */

#define DEFAULT_REFRESH (10 * CLOCK_SECOND)
#define KUBERNETES_TOKEN "/var/run/secrets/kubernetes.io/serviceaccount/token"

static KEY_READER(read_mount)
{
    char **path = into;
    mem_free(*path);
    *path = parse_vault_path(node->text, err);
    return *path != NULL;
}

static bool is_visible(char c)
{
    return c > ' ' && c < 0x7f;
}

static KEY_READER(read_word)
{
    if (!node->text.len || !span_all(node->text, is_visible))
        return FAIL(err, "this must be one word of visible ASCII; write it as Vault shows it");
    *(char **)into = span_dup(node->text);
    return true;
}

static KEY_READER(read_address)
{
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

static KEY_READER(read_refresh)
{
    int64_t *refresh = into;
    TRY(quantity_parse_duration(node->text, refresh, err));
    return *refresh >= CLOCK_SECOND || FAIL(err, "refresh is under a second; write 1s or more");
}

static KEY_READER(read_login_source)
{
    source_free(into);
    TRY(section_source(reader, node, into, err));
    return ((struct source *)into)->kind != SOURCE_VAULT ||
           FAIL(err,
                "the secret for the login to Vault cannot be kept in Vault; name another source");
}

static KEY_READER(read_role_id)
{
    struct vault_settings *vault = into;
    if (node->kind == NODE_MAP || is_source(node->text))
        return read_login_source(reader, node, &vault->role_source, err);
    return read_word(reader, node, &vault->role, err);
}

#define VAULT(name) .offset = offsetof(struct vault_settings, name)

static void set_login(struct vault_settings *vault, enum vault_method login, const char *mount)
{
    vault->login = login;
    vault->mount = mem_strdup(mount);
}

static KEY_READER(read_approle)
{
    static const struct key_spec keys[] = {
        {"role_id", read_role_id, SHAPE_TEXT_OR_MAP, "env:VAULT_ROLE_ID", .is_required = true},
        {"secret_id", read_login_source, SHAPE_TEXT_OR_MAP, "env:VAULT_SECRET_ID",
         .is_required = true, VAULT(proof)},
        {"mount", read_mount, SHAPE_TEXT, "approle", VAULT(mount)},
        {0},
    };
    set_login(into, VAULT_APPROLE, "approle");
    reader_keys(reader, node, keys, into);
    return true;
}

static KEY_READER(read_kubernetes)
{
    static const struct key_spec keys[] = {
        {"role", read_word, SHAPE_TEXT, "postern", .is_required = true, VAULT(role)},
        {"token", read_login_source, SHAPE_TEXT_OR_MAP, "file:" KUBERNETES_TOKEN, VAULT(proof)},
        {"mount", read_mount, SHAPE_TEXT, "kubernetes", VAULT(mount)},
        {0},
    };
    struct vault_settings *vault = into;
    set_login(vault, VAULT_KUBERNETES, "kubernetes");
    vault->proof = (struct source){SOURCE_FILE, mem_strdup(KUBERNETES_TOKEN)};
    reader_keys(reader, node, keys, vault);
    return true;
}

KEY_READER(section_vault)
{
    static const struct key_spec keys[] = {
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
    int logins = node_has_value(node, "token") + node_has_value(node, "approle") +
                 node_has_value(node, "kubernetes");

    vault->refresh = DEFAULT_REFRESH;
    if (logins <= 1 && !reader_keys(reader, node, keys, vault))
        return true;
    return logins == 1 ||
           FAIL(err,
                "\"vault\" takes one way to log in; give one of token, approle and kubernetes");
}

static KEY_READER(read_lock_source)
{
    TRY(section_source(reader, node, into, err));
    return ((struct source *)into)->kind != SOURCE_STORE ||
           FAIL(err, "the store's own key or passphrase cannot be kept in the store; name another "
                     "source");
}

static KEY_READER(read_transit)
{
    if (!reader->policy->vault.refresh)
        return FAIL(err, "a transit key needs the policy's \"vault\"; add one with its address");
    AUTO_FREE char *path = parse_vault_path(node->text, err);
    TRY(path);
    *(char **)into = mem_format("%s%s", strchr(path, '/') ? "" : "transit/", path);
    return true;
}

#define STORE(name) .offset = offsetof(struct store_settings, name)

KEY_READER(section_store)
{
    static const struct key_spec keys[] = {
        {"key", read_lock_source, SHAPE_TEXT_OR_MAP, "file:/etc/postern/store.key", STORE(source)},
        {"passphrase", read_lock_source, SHAPE_TEXT_OR_MAP, "env:PASSPHRASE", STORE(source)},
        {"transit", read_transit, SHAPE_TEXT, "postern", STORE(transit)},
        {0},
    };
    struct store_settings *store = into;
    if (node_has_value(node, "key") + node_has_value(node, "passphrase") +
            node_has_value(node, "transit") >
        1)
        return FAIL(err, "\"store\" has one lock; give only one of key, passphrase and transit");

    reader_keys(reader, node, keys, store);
    store->lock = node_has_value(node, "key")          ? STORE_LOCK_KEY
                  : node_has_value(node, "passphrase") ? STORE_LOCK_PASSPHRASE
                  : node_has_value(node, "transit")    ? STORE_LOCK_TRANSIT
                                                       : STORE_LOCK_DEFAULT;
    bool needs_vault = store->transit || store->source.kind == SOURCE_VAULT;
    return !needs_vault || !vault_settings_need_store(&reader->policy->vault) ||
           FAIL(err, "the store needs Vault, whose login is in the store; keep one elsewhere");
}

bool store_settings_parse(struct store_settings *store, const struct vault_settings *vault,
                          json_t *flags, struct error *err)
{
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {0};
    AUTO_NODE_TREE struct node_tree tree = {0};
    struct policy scratch = {.vault = *vault};
    struct policy_reader reader = {&scratch, .diagnostics = &diagnostics, .file = {"the flag"}};
    struct node *map = node_new(&tree, NODE_MAP, (struct position){0}, SPAN(""));
    const char *key;
    const json_t *value;

    json_object_foreach (flags, key, value)
        node_add_text(&tree, map, key, span_of(json_string_value(value)));
    return section_store(&reader, map, store, err) && diagnostics_check(&diagnostics, err);
}
