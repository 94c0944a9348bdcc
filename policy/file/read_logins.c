/*
 * A credential's `logins`: the logins of the user's own tools, of which the first that exists takes
 * the place of a missing `from`. The loader reads no secret. It asks whether a login exists, as
 * load_options.h describes, and the answers last as long as the instance.
 */
#include <stdlib.h>
#include <unistd.h>

#include "common/clock.h"
#include "common/encode.h"
#include "common/json.h"
#include "common/quantity.h"
#include "common/variable.h"
#include "policy/file/locate.h"
#include "policy/file/sections.h"

#define LOGINS_MAX 8
#define FIELDS_MAX 8
#define MINUTE (60 * CLOCK_SECOND)

/* One entry of `logins`. It borrows its texts from the tree. */
struct login_entry {
    struct credential *credential;
    const char *name, *renew, *expires, *claims;
    struct strlist directories; /* the first is in use */
    struct source source;
    json_t *fields;
};

static void entry_free(struct login_entry *entry)
{
    strlist_free(&entry->directories);
    source_free(&entry->source);
    json_decref(entry->fields);
}

static KEY_READER(read_line)
{
    *(const char **)into = node->text.ptr;
    return (node->text.len && span_all(node->text, ascii_is_not_control)) ||
           FAIL(err, "this is one line of text; write it so");
}

/* $NAME or $NAME/PATH counts only if the variable is set. */
static KEY_READER(read_directory)
{
    struct span rest = node->text;
    AUTO_FREE char *name =
        span_take_prefix(&rest, SPAN("$")) ? span_dup(span_take_until(&rest, '/')) : NULL;
    if (name && !variable_is_valid(span_of(name)))
        return FAIL(err, "this is not a variable's name; write one like $TOOL_HOME");
    if (name && !variable_is_set(name))
        return true;

    /* A tool takes a relative value from its working directory, where an agent can write. */
    if (name && getenv(name)[0] != '/')
        return FAIL(err, "%s is not an absolute path; set it to one, or unset it", name);
    char *path = name ? mem_format("%s%s%.*s", getenv(name), rest.len ? "/" : "", SPAN_ARGS(rest))
                      : reader_path(reader, rest, err);
    TRY(path);
    strlist_take(into, path);
    return true;
}

/* P1: a login's files are hidden even if it is not in use, and in each of its directories. */
static bool hide(const struct policy_reader *reader, const struct login_entry *entry,
                 struct span path, struct error *err)
{
    const struct strlist *directories = &entry->directories;
    for (size_t i = 0; i < MAX(directories->count, 1); i++) {
        AUTO_FREE char *file = locate_path(
            directories->count ? directories->items[i] : reader->file.directory, path, err);
        TRY(file);
        strlist_add_once(&entry->credential->login_files, span_of(file));
    }
    return true;
}

static KEY_READER(read_hide)
{
    return hide(reader, into, node->text, err);
}

static KEY_READER(read_from)
{
    struct login_entry *entry = into;
    struct credential *credential = entry->credential;
    struct source *source = &entry->source;
    const char *outer = reader->file.directory;

    reader->file.directory = entry->directories.count ? entry->directories.items[0] : outer;
    bool is_read = section_source(reader, node, source, err);
    struct span directory = span_of(reader->file.directory);
    reader->file.directory = outer;
    TRY(is_read);

    if (source->kind == SOURCE_ENV) /* P1: it passes into no sandbox, in use or not */
        source_copy(APPEND(credential->listed, credential->listed_count), source);
    if (source->kind != SOURCE_JSON)
        return source->kind == SOURCE_ENV || source->kind == SOURCE_COMMAND ||
               FAIL(err, "a login comes from env:, json: or a command; use one of those");
    struct span path = span_of(source->where), name = path;
    bool is_inside = directory.len && span_take_prefix(&name, directory) &&
                     (span_take_prefix(&name, SPAN("/")) || span_ends_with(directory, SPAN("/")));
    return hide(reader, entry, is_inside ? name : path, err);
}

static KEY_READER(read_fields)
{
    if (node->count > FIELDS_MAX)
        return FAIL(err, "\"fields\" has more than %d names; list fewer", FIELDS_MAX);
    for (size_t i = 0; i < node->count; i++) {
        const struct node *key = node->entries[i].key, *field = node->entries[i].value;
        if (!variable_is_valid(key->text) || span_equal(key->text, SPAN("token")) ||
            !field->text.len)
            return FAIL(err, "\"fields\" maps names other than token to fields of the login's "
                             "file; write one like {account: tokens.account_id}");
        json_object_set_new(*(json_t **)into, key->text.ptr, json_string(field->text.ptr));
    }
    return true;
}

#define ENTRY(name) .offset = offsetof(struct login_entry, name)

static const struct key_spec keys[] = {
    {"name", read_line, SHAPE_TEXT, "your Acme login", .is_required = true, ENTRY(name)},
    {"renew", read_line, SHAPE_TEXT, "acme login", .is_required = true, ENTRY(renew)},
    {"directory", read_directory, SHAPE_TEXTS, "[$ACME_HOME, ~/.acme]", ENTRY(directories)},
    {"from", read_from, SHAPE_TEXT_OR_MAP, "json:auth.json#token", .is_required = true},
    {"hide", read_hide, SHAPE_TEXTS, "[hosts.yml]"},
    {"expires", read_line, SHAPE_TEXT, "expires_at", ENTRY(expires)},
    {"fields", read_fields, SHAPE_MAP, "{account: account_id}", ENTRY(fields)},
    {"claims", read_line, SHAPE_TEXT, "'{\"sub\": \"{account}\"}'", ENTRY(claims)},
    /* These are read with the credential's own keys, if the login is chosen. */
    {"hosts", reader_skip, SHAPE_TEXTS, "[api.example.com]"},
    {"prefix", reader_skip, SHAPE_TEXT, "sk-"},
    {"env", reader_skip, SHAPE_TEXTS, "API_KEY"},
    {"files", reader_skip, SHAPE_MAP, "{.toolrc: \"key={token}\"}"},
    {"variables", reader_skip, SHAPE_MAP, "{ACME_ACCOUNT: \"{account}\"}"},
    {0},
};

static json_t *make_question(const struct login_entry *entry)
{
    const struct source *source = &entry->source;
    if (source->kind == SOURCE_JSON)
        return mem_check(json_pack("{so ss ss* sO}", "file", json_string_nocheck(source->where),
                                   "field", source->field, "expires", entry->expires, "fields",
                                   entry->fields));
    json_t *words = mem_check(json_pack("[o]", json_string_nocheck(source->where)));
    for (size_t i = 0; i < source->arguments.count; i++)
        json_array_append_new(words, json_string_nocheck(source->arguments.items[i]));
    return mem_check(json_pack(
        "{so sI so*}", "login", words, "timeout", (json_int_t)source->timeout, "directory",
        entry->directories.count ? json_string_nocheck(entry->directories.items[0]) : NULL));
}

/* NULL if there is no answer. `*is_pending` says whether the next load will have one. */
static const json_t *ask(const struct policy_reader *reader, const struct login_entry *entry,
                         bool *is_pending)
{
    const struct source *source = &entry->source;
    if (source->kind == SOURCE_ENV)
        return json_boolean(variable_is_set(source->where));

    json_auto_t *question = make_question(entry);
    AUTO_FREE char *key = json_dumps(question, JSON_COMPACT);
    const json_t *answer = key ? json_object_get(registry_answers(reader->options), key) : NULL;
    *is_pending = key && !answer && reader->options->unanswered &&
                  (source->kind == SOURCE_COMMAND || !reader_is_absent(reader, source->where));
    if (*is_pending)
        json_object_set(reader->options->unanswered, key, question);
    return answer;
}

/* As far as that shows without asking. Only a notice depends on it, so no snapshot records it. */
static bool seems_present(const struct source *source)
{
    return source->kind == SOURCE_ENV
               ? variable_is_set(source->where)
               : source->kind == SOURCE_JSON && access(source->where, R_OK) == 0;
}

/* A client reads the claims of its id token and checks no signature. No server accepts this one. */
static json_t *make_unsigned_jwt(const char *claims, const json_t *marks)
{
    AUTO_BUF struct buf filled = {0};
    AUTO_BUF struct buf jwt = {0};
    exports_fill_marks(&filled, span_of(claims), marks);
    base64url_encode(&jwt, SPAN("{\"alg\":\"none\",\"typ\":\"JWT\"}"));
    buf_add_byte(&jwt, '.');
    base64url_encode(&jwt, buf_span(&filled));
    buf_add_byte(&jwt, '.');
    base64url_encode(&jwt, SPAN("unsigned"));
    return json_string(buf_text(&jwt));
}

static void choose(struct login_choice *choice, const struct login_entry *entry,
                   const json_t *answer)
{
    const json_t *values = json_object_get(answer, "fields");
    struct credential *credential = entry->credential;
    struct source *source = APPEND(credential->listed, credential->listed_count);

    source_copy(source, &entry->source);
    source->login = (struct source_login){
        mem_strdup(entry->name),
        mem_strdup(entry->renew),
        mem_strdup_or_null(entry->expires),
        mem_strdup_or_null(json_text(entry->fields, "account")),
        mem_strdup_or_null(json_text(values, "account")),
    };
    credential->source = *source;
    credential->is_absent = false;
    credential->expires_at = json_integer_value(json_object_get(answer, "expires_at"));
    choice->marks = mem_check(values ? json_deep_copy(values) : json_object());
    if (entry->claims)
        json_object_set_new(choice->marks, "jwt", make_unsigned_jwt(entry->claims, values));
}

void logins_read(struct policy_reader *reader, struct credential *credential,
                 const struct node *list, bool has_key, struct login_choice *choice)
{
    bool is_settled = has_key;
    size_t count = list->kind == NODE_LIST ? list->count : 1;
    if (count > LOGINS_MAX)
        reader_report(reader, list, "a credential has at most %d logins; list fewer", LOGINS_MAX);

    for (size_t i = 0; i < MIN(count, (size_t)LOGINS_MAX); i++) {
        const struct node *map = list->kind == NODE_LIST ? list->entries[i].value : list;
        AUTO(entry_free) struct login_entry entry = {credential, .fields = json_object()};
        if (map->kind != NODE_MAP)
            reader_report(reader, map, "a login is a map; give it a name, from and renew");
        if (map->kind != NODE_MAP || !reader_keys(reader, map, keys, &entry))
            continue;
        if (entry.source.kind != SOURCE_JSON && (entry.expires || json_object_size(entry.fields)))
            reader_report(reader, map, "only a json: source has \"expires\" and \"fields\"");

        credential->has_unused_login |= has_key && seems_present(&entry.source);
        mem_free(credential->login_command);
        credential->login_command = mem_strdup(entry.renew);
        const json_t *answer = is_settled ? NULL : ask(reader, &entry, &is_settled);
        if (json_is_string(answer) && !credential->login_problem) {
            credential->login_problem =
                mem_format("cannot use %s: %s", entry.name, json_string_value(answer));
            policy_notice(reader->policy, "%s %s", credential->name, credential->login_problem);
        }
        if (json_is_true(answer) || json_is_object(answer)) {
            choose(choice, &entry, answer);
            choice->map = map;
            is_settled = true;
        }
    }
}

void logins_announce(struct policy *policy, const struct credential *credential)
{
    const struct source *source = &credential->source;
    int64_t left = credential->expires_at - clock_wall();
    AUTO_BUF struct buf lasts = {0};

    if (credential->expires_at && left > 0) {
        int64_t unit = left < 120 * MINUTE    ? MINUTE
                       : left < 2880 * MINUTE ? 60 * MINUTE
                                              : 1440 * MINUTE;
        buf_add_text(&lasts, ", which expires in ");
        quantity_format_duration(&lasts, MAX(left / unit, 1) * unit);
    }
    if (source->login.name)
        policy_notice(policy, "%s uses %s from %s%s", credential->name, source->login.name,
                      source->where, buf_text(&lasts));
    else if (credential->has_unused_login && source->kind == SOURCE_ENV)
        policy_notice(policy, "%s uses the key in %s; unset that to use your login",
                      credential->name, source->where);
}
