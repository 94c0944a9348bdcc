/* `credentials:`. */
#include "common/clock.h"
#include "common/quantity.h"
#include "common/token.h"
#include "common/variable.h"
#include "policy/file/handouts.h"
#include "policy/file/preset.h"
#include "policy/file/recipes.h"
#include "policy/file/sections.h"

#define DEFAULT_MAX_TTL (CLOCK_SECOND * 60 * 15)

static bool leads_to_loopback(const struct policy *policy, const struct rule *rule)
{
    const struct pin *pin = policy_pin(policy, &rule->host.base, rule->port);
    const struct host *dialled = pin ? &pin->host : &rule->host.base;
    return rule->host.reach == HOST_EXACT && dialled->is_address &&
           address_is_loopback(&dialled->address);
}

/* A secret goes only to its own hosts, over verified TLS or to this machine. */
static bool read_host(struct reader *reader, const struct node *node, void *into, struct error *err)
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

static bool read_foreign_ok(struct reader *reader, const struct node *node, void *into,
                            struct error *err)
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
    /* Having no hosts is a mistake of its own. */
    return hosts->count == 0 ||
           FAIL(err,
                "\"%s\" names no request to this credential's hosts, so it can never match; "
                "name one of them",
                rule->text);
}

static bool read_env(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    struct credential *credential = into;
    return handing_placeholder(&(struct handing){&credential->exports, credential}, node->text,
                               err);
}

static bool read_files(struct reader *reader, const struct node *node, void *into,
                       struct error *err)
{
    (void)err;
    struct credential *credential = into;
    handing_map(&(struct handing){&credential->exports, credential}, reader, EXPORT_FILE, node);
    return true;
}

static bool read_from(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    struct credential *credential = into;
    struct source source = {0};
    TRY(section_source(reader, node, &source, err));
    *APPEND(credential->listed, credential->listed_count) = source;
    return true;
}

static bool read_prefix(struct reader *reader, const struct node *node, void *into,
                        struct error *err)
{
    (void)reader;
    struct span text = node->text;
    if (text.len > TOKEN_PREFIX_MAX || !span_all(text, token_is_prefix_char) ||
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

static bool read_user(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader;
    if (!span_all(node->text, is_user_char))
        return FAIL(err, "a user name in Basic has no colon or control character; give the name "
                         "alone, with no password");
    *(char **)into = span_dup(node->text);
    return true;
}

static bool read_max_ttl(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)reader;
    int64_t *max_ttl = into;
    TRY(quantity_parse_duration(node->text, max_ttl, err));
    return *max_ttl >= CLOCK_SECOND || FAIL(err, "max_ttl is under a second; write 1s or more");
}

#define FIELD(name) .offset = offsetof(struct credential, name)

static const struct key keys[] = {
    {"from", read_from, SHAPE_TEXTS_OR_MAPS, "env:API_KEY", .is_required = true},
    {"optional", reader_boolean, SHAPE_TEXT, "true", FIELD(is_optional)},
    {"hosts", read_host, SHAPE_TEXTS, "[api.example.com]", .is_required = true},
    {"env", read_env, SHAPE_TEXTS, "API_KEY"},
    {"places", section_place, SHAPE_TEXTS, "[\"header:X-Key\", \"query:key\"]"},
    {"add", section_add, SHAPE_TEXT, "\"Authorization: Bearer {secret}\"", FIELD(add)},
    {"prefix", read_prefix, SHAPE_TEXT, "sk-", FIELD(prefix)},
    {"user", read_user, SHAPE_TEXT, "x-access-token", FIELD(user)},
    {"max_ttl", read_max_ttl, SHAPE_TEXT, "15m", FIELD(max_ttl)},
    {"foreign_ok", read_foreign_ok, SHAPE_TEXTS, "[api.example.com/uploads/**]"},
    {"files", read_files, SHAPE_MAP, "{.toolrc: \"key={token}\"}"},
    {"oauth2", section_oauth2, SHAPE_MAP,
     "{token_url: URL, client_id: ID, client_secret: env:KEY}"},
    {"aws", section_aws, SHAPE_MAP, "{access_key_id: env:ID, secret_access_key: env:KEY}"},
    {"github_app", section_github_app, SHAPE_MAP,
     "{app_id: 1, installation_id: 2, private_key: file:app.pem}"},
    {"google", section_google, SHAPE_MAP, "{key: file:service-account.json}"},
    {0},
};

struct credential *credential_add(struct reader *reader, const char *name)
{
    struct policy *policy = reader->policy;
    struct credential *credential = NEW(struct credential);
    credential->name = mem_strdup(name);
    credential->service = reader->service ? mem_strdup(reader->service) : NULL;
    credential->prefix = mem_strdup("");
    credential->max_ttl = DEFAULT_MAX_TTL;
    *APPEND(policy->credentials, policy->credential_count) = credential;
    table_put(&policy->credentials_by_name, span_of(name), credential);

    return credential;
}

static bool is_there(const struct load_terms *terms, const struct source *source)
{
    if (source->kind == SOURCE_FILE || source->kind == SOURCE_DOTENV)
        return !load_is_absent(terms, source->where);
    /* Only the broker can tell whether the others are. */
    return source->kind != SOURCE_ENV || variable_is_set(source->where);
}

/* With none of them there, the one that was there last is the likeliest to come back. */
static const struct source *last_chosen(const struct load_terms *terms,
                                        const struct credential *credential)
{
    const char *where = json_string_value(json_object_get(terms->chosen_sources, credential->name));
    for (size_t i = 0; i < credential->listed_count; i++) {
        if (span_equal(span_of(credential->listed[i].where), span_of(where)))
            return &credential->listed[i];
    }
    return credential->listed;
}

static void choose_source(const struct load_terms *terms, struct credential *credential)
{
    size_t i = 0;
    while (i < credential->listed_count && !is_there(terms, &credential->listed[i]))
        i++;
    bool is_found = i < credential->listed_count;
    credential->is_absent = credential->is_optional && !is_found;
    if (credential->listed_count)
        credential->source = is_found ? credential->listed[i] : *last_chosen(terms, credential);
    if (credential->listed_count > 1 && terms->chosen_sources)
        json_object_set_new(terms->chosen_sources, credential->name,
                            json_string(credential->source.where));
}

struct exports credentials_read_handouts(struct reader *reader, const struct node *map)
{
    AUTO_DOCUMENT struct document scratch = {0};
    struct node *chosen = node_new(&scratch, NODE_MAP, map->at, SPAN(""));
    static const struct key handing_keys[] = {
        {"env", read_env, SHAPE_TEXTS, "API_KEY"},
        {"files", read_files, SHAPE_MAP, "{.toolrc: \"key={token}\"}"},
        {0},
    };
    for (size_t i = 0; i < map->count; i++) {
        struct span key = map->entries[i].key->text;
        if (span_equal(key, SPAN("env")) || span_equal(key, SPAN("files")))
            node_add(chosen, map->entries[i].key, map->entries[i].value);
    }
    struct credential holder = {0};
    reader_keys(reader, chosen, handing_keys, &holder);
    for (size_t i = 0; i < holder.exports.count; i++)
        holder.exports.items[i].credential = NULL;
    return holder.exports;
}

void credentials_read(struct reader *reader, const char *name, const struct node *map)
{
    struct credential *credential = credential_add(reader, name);
    size_t earlier_mistakes = reader->diagnostics->total;
    struct key own_keys[COUNT_OF(keys)];
    memcpy(own_keys, keys, sizeof keys);
    own_keys[0].is_required = !recipes_check_origin(reader, map); /* `from` */
    reader_keys(reader, map, own_keys, credential);
    recipes_list_inputs(credential);
    choose_source(reader->terms, credential);
    struct error err;
    if (!recipes_hand_out(credential, map, &err))
        diagnostics_add(reader->diagnostics, map->at, "%s", err.text);
    if (credential->add.name)
        policy_add_place(reader->policy, credential, PLACE_HEADER, credential->add.name);
    for (size_t i = 0; i < credential->place_count; i++)
        policy_add_place(reader->policy, credential, credential->places[i].kind,
                         credential->places[i].name);

    const struct node *places = node_get(map, "places");
    if (places && places->kind == NODE_LIST && credential->place_count == 0 &&
        reader->diagnostics->total == earlier_mistakes)
        diagnostics_add(
            reader->diagnostics, places->at,
            "\"places\" is empty; name one, or remove the key to use the default places");
}

/* One that has a preset's name and no hosts takes from the preset each key that it leaves out. */
static void read_own(struct reader *reader, const char *name, const struct node *map)
{
    AUTO_PRESET struct preset preset = {0};
    struct error err;
    if (!node_get(map, "hosts") && preset_exists(reader, span_of(name)) &&
        !preset_open(&preset, reader, span_of(name), &err))
        diagnostics_add(reader->diagnostics, map->at, "%s", err.text);

    const struct node *base = preset_credential(&preset, name);
    struct node *whole = node_new(&preset.document, NODE_MAP, map->at, SPAN(""));
    for (size_t i = 0; i < map->count; i++)
        node_add(whole, map->entries[i].key, map->entries[i].value);
    for (size_t i = 0; base && i < base->count; i++) {
        const char *key = base->entries[i].key->text.ptr;
        bool is_source = recipes_is_origin(key) || strcmp(key, "optional") == 0;
        if (!is_source && !node_get(map, key))
            node_add(whole, base->entries[i].key, base->entries[i].value);
    }
    credentials_read(reader, name, whole);
}

bool section_credentials(struct reader *reader, const struct node *node, void *into,
                         struct error *err)
{
    (void)into, (void)err;
    reader_named(reader, node, "credential", read_own);
    return true;
}
