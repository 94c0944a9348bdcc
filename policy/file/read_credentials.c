/* `credentials`. */
#include "common/clock.h"
#include "common/quantity.h"
#include "common/token.h"
#include "common/variable.h"
#include "policy/file/sections.h"

/* `places` and `add`: where in a request the secret may be put. */

#define SECRET_MARK "{secret}"

/* These route or frame a message, or end at the next hop (RFC 9110 7.6.1). */
static bool is_transport_header(struct span name)
{
    static const struct span names[] = {
        SPAN_INIT("Host"),
        SPAN_INIT("Content-Length"),
        SPAN_INIT("Transfer-Encoding"),
        SPAN_INIT("Content-Encoding"),
        SPAN_INIT("Accept-Encoding"),
        SPAN_INIT("Connection"),
        SPAN_INIT("Keep-Alive"),
        SPAN_INIT("TE"),
        SPAN_INIT("Trailer"),
        SPAN_INIT("Upgrade"),
        SPAN_INIT("Expect"),
        SPAN_INIT("HTTP2-Settings"),
        SPAN_INIT("Proxy-Authorization"),
        SPAN_INIT("Proxy-Authenticate"),
        SPAN_INIT("Proxy-Connection"),
    };
    return SPAN_IS_LISTED(name, names);
}

static bool check_length(struct span name, struct error *err)
{
    return name.len <= PLACE_NAME_MAX ||
           FAIL(err, "the name is longer than %d bytes; give the name alone, with no value",
                PLACE_NAME_MAX);
}

static bool check_header(struct span name, struct error *err)
{
    TRY(check_length(name, err));
    if (name.len == 0 || !span_all(name, ascii_is_tchar))
        return FAIL(err,
                    "the header's name is not valid; write one like X-Api-Key, with no spaces");
    if (is_transport_header(name))
        return FAIL(err,
                    "the header %.*s belongs to the connection and cannot carry a secret; "
                    "name the one that the API reads its key from",
                    SPAN_ARGS(name));
    return true;
}

static bool is_parameter_char(char c)
{
    return !ascii_is_control(c) && !strchr(" =&?#", c);
}

static KEY_READER(read_place)
{
    struct credential *credential = into;
    struct span name = node->text;
    struct span kind = span_trim(span_take_until(&name, ':'));
    name = span_trim(name);

    bool is_header = span_equal_nocase(kind, SPAN("header"));
    TRY(check_length(name, err));
    if (is_header)
        TRY(check_header(name, err));
    else if (!span_equal_nocase(kind, SPAN("query")))
        return FAIL(err, "a place is a header or a query parameter; write header:NAME or "
                         "query:NAME");
    else if (name.len == 0 || !span_all(name, is_parameter_char))
        return FAIL(err, "the query parameter's name is not valid; write one like query:api_key");

    struct place place = {is_header ? PLACE_HEADER : PLACE_QUERY, span_dup(name)};
    *APPEND(credential->places, credential->place_count) = place;
    policy_add_place(reader->policy, credential, place.kind, place.name);
    return true;
}

static bool is_value_char(char c)
{
    return c >= ' ' && c <= '~' && c != '{' && c != '}';
}

static KEY_READER(read_add)
{
    struct span after = node->text;
    struct span name = span_trim(span_take_until(&after, ':'));
    after = span_trim(after);
    struct span before = span_take(&after, span_search(after, SPAN(SECRET_MARK)));

    if (!span_take_prefix(&after, SPAN(SECRET_MARK)))
        return FAIL(err, "\"add\" takes a header with " SECRET_MARK " in place of the secret; "
                         "write one like \"Authorization: Bearer " SECRET_MARK "\"");
    if (!span_all(before, is_value_char) || !span_all(after, is_value_char) ||
        span_ends_with(before, SPAN("$")))
        return FAIL(err, "\"add\" takes one line of ASCII with " SECRET_MARK " once; remove any "
                         "other braces, a $ before them, and line breaks");
    TRY(check_header(name, err));
    struct credential *credential = into;
    credential->add = (struct added_header){span_dup(name), span_dup(before), span_dup(after)};
    policy_add_place(reader->policy, credential, PLACE_HEADER, credential->add.name);
    return true;
}

/* The other keys. */

#define DEFAULT_MAX_TTL (CLOCK_SECOND * 60 * 15)

static bool leads_to_loopback(const struct policy *policy, const struct rule *rule)
{
    const struct pin *pin = policy_pin(policy, &rule->host.base, rule->port);
    const struct host *dialled = pin ? &pin->host : &rule->host.base;
    return rule->host.reach == HOST_EXACT && dialled->is_address &&
           address_is_loopback(&dialled->address);
}

/* P2: a secret goes only to its own hosts, over verified TLS or to this machine. */
static KEY_READER(read_host)
{
    struct credential *credential = into;
    const struct rule *rule = rule_set_add(&credential->hosts, VERDICT_ALLOW, node->text, err);
    TRY(rule);
    rule_index_add(&reader->policy->credential_hosts, rule, credential);

    if (rule->host.reach == HOST_ANY)
        return FAIL(err, "* would let the secret go to any host; name the hosts of its API");
    if (rule->scheme == SCHEME_TCP)
        return FAIL(err, "no secret can be put into a tcp:// tunnel; name an HTTPS host");
    if (rule->scheme == SCHEME_HTTP && !leads_to_loopback(reader->policy, rule))
        return FAIL(err, "http:// would send the secret over the network in the clear; use "
                         "https://, or pin this name to a loopback address under network.pin");
    return true;
}

static KEY_READER(read_foreign_ok)
{
    struct credential *credential = into;
    const struct rule *rule = rule_set_add(&credential->foreign_ok, VERDICT_ALLOW, node->text, err);
    TRY(rule);
    rule_index_add(&reader->policy->foreign_ok, rule, credential);

    const struct rule_list *hosts = &credential->hosts.items[VERDICT_ALLOW];
    for (size_t i = 0; i < hosts->count; i++) {
        if (rule->scheme != SCHEME_TCP &&
            host_pattern_overlaps(&hosts->rules[i]->host, &rule->host))
            return true;
    }
    /* Having no hosts is an error of its own. */
    return hosts->count == 0 ||
           FAIL(err,
                "\"%s\" names no request to this credential's hosts, so it can never match; "
                "name one of them",
                rule->text);
}

static KEY_READER(read_env)
{
    struct credential *credential = into;
    return export_placeholder(&(struct export_target){&credential->exports, credential}, node->text,
                              err);
}

static KEY_READER(read_files)
{
    struct credential *credential = into;
    exports_read(reader,
                 &(struct export_target){&credential->exports, credential, .marks = reader->marks},
                 EXPORT_FILE, node);
    return true;
}

static KEY_READER(read_from)
{
    struct credential *credential = into;
    struct source source = {0};
    TRY(section_source(reader, node, &source, err));
    *APPEND(credential->listed, credential->listed_count) = source;
    return true;
}

static KEY_READER(read_prefix)
{
    struct span text = node->text;
    if (text.len > TOKEN_PREFIX_MAX || !span_all(text, ascii_is_name_char) ||
        span_search(text, SPAN(TOKEN_MARK)) < text.len)
        return FAIL(err,
                    "the prefix is not valid; use up to %d letters, digits, '-', '_' and '.', "
                    "without " TOKEN_MARK,
                    TOKEN_PREFIX_MAX);
    mem_free(*(char **)into);
    *(char **)into = span_dup(text);
    return true;
}

static bool is_user_char(char c)
{
    return c != ':' && !ascii_is_control(c);
}

static KEY_READER(read_user)
{
    if (!span_all(node->text, is_user_char))
        return FAIL(err, "a user name in Basic has no colon or control character; give the name "
                         "alone, with no password");
    *(char **)into = span_dup(node->text);
    return true;
}

static KEY_READER(read_max_ttl)
{
    int64_t *max_ttl = into;
    TRY(quantity_parse_duration(node->text, max_ttl, err));
    return *max_ttl >= CLOCK_SECOND || FAIL(err, "max_ttl is under a second; write 1s or more");
}

#define FIELD(name) .offset = offsetof(struct credential, name)

// clang-format off
#define ENV_KEY {"env", read_env, SHAPE_TEXTS, "API_KEY"}
#define FILES_KEY {"files", read_files, SHAPE_MAP, "{.toolrc: \"key={token}\"}"}
// clang-format on

/* `from` and `optional` must come first, and `places` and `add` need `hosts` before them. */
static const struct key_spec keys[] = {
    {"from", read_from, SHAPE_TEXTS_OR_MAPS, "env:API_KEY", .is_required = true},
    {"optional", reader_boolean, SHAPE_TEXT, "true", FIELD(is_optional)},
    {"logins", reader_skip, SHAPE_TEXTS_OR_MAPS, "[{name: NAME, from: SOURCE, renew: COMMAND}]"},
    {"hosts", read_host, SHAPE_TEXTS, "[api.example.com]", .is_required = true},
    ENV_KEY,
    {"places", read_place, SHAPE_TEXTS, "[\"header:X-Key\", \"query:key\"]"},
    {"add", read_add, SHAPE_TEXT, "\"Authorization: Bearer {secret}\""},
    {"prefix", read_prefix, SHAPE_TEXT, "sk-", FIELD(prefix)},
    {"user", read_user, SHAPE_TEXT, "x-access-token", FIELD(user)},
    {"max_ttl", read_max_ttl, SHAPE_TEXT, "15m", FIELD(max_ttl)},
    {"foreign_ok", read_foreign_ok, SHAPE_TEXTS, "[api.example.com/uploads/**]"},
    FILES_KEY,
    {"oauth2", section_oauth2, SHAPE_MAP,
     "{token_url: URL, client_id: ID, client_secret: env:KEY}"},
    {"aws", section_aws, SHAPE_MAP, "{access_key_id: env:ID, secret_access_key: env:KEY}"},
    {"github_app", section_github_app, SHAPE_MAP,
     "{app_id: 1, installation_id: 2, private_key: file:app.pem}"},
    {"google", section_google, SHAPE_MAP, "{key: file:service-account.json}"},
    {0},
};

struct credential *credential_add(struct policy_reader *reader, const char *name)
{
    struct policy *policy = reader->policy;
    struct credential *credential = NEW(struct credential);
    credential->name = mem_strdup(name);
    credential->service = reader->file.service ? mem_strdup(reader->file.service) : NULL;
    credential->prefix = mem_strdup("");
    credential->max_ttl = DEFAULT_MAX_TTL;
    *APPEND(policy->credentials, policy->credential_count) = credential;
    table_put(&policy->credentials_by_name, span_of(name), credential);

    return credential;
}

static bool source_exists(const struct policy_reader *reader, const struct source *source)
{
    if (source_is_file(source))
        return !reader_is_absent(reader, source->where);
    /* Only the broker can tell whether a command or an entry yields a secret. */
    return source->kind != SOURCE_ENV || variable_is_set(source->where);
}

/* If no source exists, the one that existed last is the likeliest to come back. */
static const struct source *last_chosen(const struct policy_reader *reader,
                                        const struct credential *credential)
{
    const char *where =
        json_string_value(json_object_get(reader->chosen_sources, credential->name));
    for (size_t i = 0; i < credential->listed_count; i++) {
        if (string_equal(credential->listed[i].where, where))
            return &credential->listed[i];
    }
    return credential->listed;
}

/* Returns whether a source exists. */
static bool choose_source(const struct policy_reader *reader, struct credential *credential)
{
    size_t i = 0;
    while (i < credential->listed_count && !source_exists(reader, &credential->listed[i]))
        i++;
    bool is_found = i < credential->listed_count;
    credential->is_absent = credential->is_optional && !is_found;
    if (credential->listed_count)
        credential->source = is_found ? credential->listed[i] : *last_chosen(reader, credential);
    if (credential->listed_count > 1)
        json_object_set_new(reader->chosen_sources, credential->name,
                            json_string(credential->source.where));
    return is_found;
}

/* Whether this key says where the secret comes from: `from`, or a credential type. */
static bool is_origin(const char *key)
{
    for (enum credential_kind kind = 0; kind < CREDENTIAL_KIND_COUNT; kind++) {
        if (strcmp(key, credential_kind_name(kind)) == 0)
            return true;
    }
    return false;
}

/* The map's key for which is_origin holds, or NULL. Reports an error if it has two. */
static const char *find_origin(struct policy_reader *reader, const struct node *map)
{
    const char *origin = NULL;
    for (size_t i = 0; i < map->count; i++) {
        const struct node *key = map->entries[i].key;
        if (!is_origin(key->text.ptr) || !node_has_value(map, key->text.ptr))
            continue;
        if (origin)
            reader_report(reader, key,
                          "\"%s\" and \"%s\" both say where the secret comes from; keep one",
                          origin, key->text.ptr);
        origin = key->text.ptr;
    }
    return origin;
}

/* Adds to `to` the wanted entries of `from` whose keys it lacks. `from` may be NULL. */
static void inherit(struct node *to, const struct node *from, bool (*is_wanted)(const char *key))
{
    for (size_t i = 0; from && i < from->count; i++) {
        const char *key = from->entries[i].key->text.ptr;
        if ((!is_wanted || is_wanted(key)) && !node_get(to, key))
            node_add(to, from->entries[i].key, from->entries[i].value);
    }
}

static bool is_source_key(const char *key)
{
    return strcmp(key, "from") == 0 || strcmp(key, "optional") == 0;
}

static bool is_not_source_key(const char *key)
{
    return !is_origin(key) && !is_source_key(key);
}

static bool is_key_of_login(const char *key)
{
    return strcmp(key, "hosts") == 0 || strcmp(key, "prefix") == 0 || strcmp(key, "env") == 0 ||
           strcmp(key, "files") == 0;
}

static void read_without_logins(struct policy_reader *reader, struct credential *credential,
                                const struct node *map, const struct key_spec *own_keys)
{
    const struct node *places = node_get(map, "places");
    if (reader_keys(reader, map, own_keys, credential) && places && places->kind == NODE_LIST &&
        credential->place_count == 0)
        reader_report(reader, places,
                      "\"places\" is empty; name one, or remove the key to use the default places");
    struct error cause;
    if (!credential_type_finish(reader, credential, map, &cause))
        reader_report(reader, map, "%s", cause.text);

    /* P1: a type's inputs are kept out of sandboxes like any other source. */
    for (size_t i = 0; i < CREDENTIAL_INPUTS_MAX; i++) {
        const struct source *input = type_config_input(&credential->type_config, i);
        if (input && input->where)
            source_copy(APPEND(credential->listed, credential->listed_count), input);
    }
}

/* `from` is read first, since a login that takes its place replaces other keys too. */
static void read_with_logins(struct policy_reader *reader, struct credential *credential,
                             const struct node *map, const struct node *overrides)
{
    AUTO_NODE_TREE struct node_tree scratch = {0};
    struct node *sources = node_new(&scratch, NODE_MAP, map->at, SPAN(""));
    struct node *rest = node_new(&scratch, NODE_MAP, map->at, SPAN(""));
    struct login_choice login = {0};

    inherit(sources, map, is_source_key);
    if (!reader_keys(reader, sources, (struct key_spec[]){keys[0], keys[1], {0}}, credential))
        return;
    bool has_key = choose_source(reader, credential);
    logins_read(reader, credential, node_get(map, "logins"), has_key, &login);
    credential->has_login_hosts = login.map && node_get(login.map, "hosts");

    inherit(rest, overrides, is_key_of_login);
    inherit(rest, login.map, is_key_of_login);
    inherit(rest, map, is_not_source_key);
    reader->marks = login.marks;
    read_without_logins(reader, credential, rest, keys + 2);
    const struct node *variables = login.map ? node_get(login.map, "variables") : NULL;
    if (variables && variables->kind == NODE_MAP)
        exports_read(
            reader, &(struct export_target){&credential->exports, credential, .marks = login.marks},
            EXPORT_VARIABLE, variables);
    json_decref(TAKE(reader->marks));
    if (!reader->options->run)
        logins_announce(reader->policy, credential);
}

void credential_hide_logins(struct policy_reader *reader, struct credential *credential,
                            const struct node *map)
{
    logins_read(reader, credential, node_get(map, "logins"), true, NULL);
    credential->has_unused_login = false;
    mem_free(TAKE(credential->login_command));
}

/* `base` is the preset's credential that `own` inherits from, or NULL. */
static void read_with_base(struct policy_reader *reader, const char *name, const struct node *own,
                           const struct node *base)
{
    struct credential *credential = credential_add(reader, name);
    const char *origin = find_origin(reader, own);
    bool is_static = !origin || strcmp(origin, "from") == 0;
    AUTO_NODE_TREE struct node_tree scratch = {0};
    struct node *map = node_new(&scratch, NODE_MAP, own->at, SPAN(""));

    inherit(map, own, NULL);
    inherit(map, base, origin ? is_not_source_key : NULL);
    credential->has_own_env = node_get(own, "env") && node_get(own, "env")->kind != NODE_NULL;
    bool has_own_logins = node_has_value(own, "logins");
    if (has_own_logins && !is_static)
        reader_report(reader, own, "\"logins\" goes with \"from\", not with \"%s\"", origin);
    if (node_has_value(map, "logins") && (has_own_logins ? is_static : !origin)) {
        read_with_logins(reader, credential, map, has_own_logins ? NULL : own);
        return;
    }

    struct key_spec own_keys[COUNT_OF(keys)];
    memcpy(own_keys, keys, sizeof keys);
    origin = origin ?: find_origin(reader, map);
    own_keys[0].is_required = !origin || strcmp(origin, "from") == 0;
    read_without_logins(reader, credential, map, own_keys);
    choose_source(reader, credential);
    if (node_has_value(map, "logins"))
        credential_hide_logins(reader, credential, map);
}

void credential_read(struct policy_reader *reader, const char *name, const struct node *map)
{
    read_with_base(reader, name, map, NULL);
}

static bool is_export_key(const char *key)
{
    return strcmp(key, "env") == 0 || strcmp(key, "files") == 0;
}

static bool is_files_key(const char *key)
{
    return strcmp(key, "files") == 0;
}

bool credential_export_as(struct policy_reader *reader, const struct node *map, struct agent *agent,
                          const struct credential *credential, struct error *err)
{
    static const struct key_spec export_keys[] = {ENV_KEY, FILES_KEY, {0}};
    AUTO_NODE_TREE struct node_tree scratch = {0};
    struct node *chosen = node_new(&scratch, NODE_MAP, map->at, SPAN(""));
    struct credential holder = {0};

    if (!credential->source.login.name)
        inherit(chosen, map, credential->has_own_env ? is_files_key : is_export_key);
    reader_keys(reader, chosen, export_keys, &holder);
    bool is_granted = exports_grant(agent, &holder.exports, credential, err);
    exports_free(&holder.exports);
    return is_granted;
}

/* A credential with a preset's name and no hosts takes from the preset each key that it lacks. */
static void read_users_credential(struct policy_reader *reader, const char *name,
                                  const struct node *map)
{
    AUTO_NODE_TREE struct node_tree preset = {0};
    read_with_base(reader, name, map,
                   node_get(map, "hosts") ? NULL
                                          : service_find_credential(reader, map, name, &preset));
}

KEY_READER(section_credentials)
{
    reader_named(reader, node, "credential", read_users_credential);
    return true;
}
