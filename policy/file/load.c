#include "policy/file/load.h"

#include <libgen.h>

#include "common/encode.h"
#include "common/file.h"
#include "policy/file/from_yaml.h"
#include "policy/file/keeping.h"
#include "policy/file/locate.h"
#include "policy/file/preset.h"
#include "policy/file/sections.h"

bool section_version(struct reader *reader, const struct node *node, void *into, struct error *err)
{
    (void)reader, (void)into;
    if (span_equal(node->text, SPAN("1")) || span_equal(node->text, SPAN("1.0")))
        return true;
    return FAIL(err, "this Postern reads only policies of version 1; write \"version: 1\", or "
                     "install a newer Postern");
}

/* Sources are checked against `vault`, credentials against pins, and agents against credentials. */
static const struct key top_keys[] = {
    {"version", section_version, SHAPE_TEXT, "1"},
    {"vault", section_vault, SHAPE_MAP, "{address: URL, token: env:VAULT_TOKEN}",
     .offset = offsetof(struct policy, vault)},
    {"store", section_store, SHAPE_MAP, "{key: file:/etc/postern/store.key}",
     .offset = offsetof(struct policy, store)},
    {"network", section_network, SHAPE_MAP, "{private: [\"*.corp.example\"]}"},
    {"credentials", section_credentials, SHAPE_MAP, "{NAME: {from: env:KEY, hosts: [HOST]}}"},
    {"agents", section_agents, SHAPE_MAP, "{NAME: {allow: [HOST]}}"},
    {"roles", section_roles, SHAPE_MAP, "{NAME: {allow: [\"GET *\"]}}"},
    {"listen", section_listen, SHAPE_MAP, "{proxy: \"127.0.0.1:8790\"}"},
    {"limits", section_limits, SHAPE_MAP, "{head_size: 128K}"},
    {"audit", section_audit, SHAPE_MAP, "{keep: 4G, max_age: 90d}"},
    {"opa", section_opa, SHAPE_MAP, "{url: \"http://127.0.0.1:8181\"}"},
    {0},
};

struct policy *load_empty(const char *directory)
{
    struct policy *policy = NEW(struct policy);
    policy->limits = limit_defaults();
    policy->audit = (struct audit_settings){AUDIT_DEFAULT_ROTATE, AUDIT_DEFAULT_KEEP};
    preset_find_directories(policy, directory);
    return policy;
}

static struct policy *load_bytes(struct span bytes, struct diagnostics *diagnostics,
                                 const struct load_terms *terms, struct error *err)
{
    AUTO_FREE char *path = locate_path(NULL, span_of(diagnostics->path), err);
    if (!path)
        return NULL;

    json_auto_t *answers = mem_check(json_object());
    const struct load_terms usual = {answers, .may_ask = true};
    const char *directory = dirname(path);
    AUTO_POLICY struct policy *policy = load_empty(directory);
    AUTO_DOCUMENT struct document document = {0};
    struct reader reader = {policy, directory, diagnostics, terms ?: &usual};

    if (document_from_yaml(&document, bytes, diagnostics))
        reader_top(&reader, document.root, top_keys, policy);
    if (diagnostics->total == 0)
        return TAKE(policy);
    *err = diagnostics->kept[0];
    return NULL;
}

bool load_read(const struct load_terms *terms, const char *path, struct buf *out, struct error *err)
{
    json_t *files = terms ? terms->files : NULL;
    const char *known = json_string_value(json_object_get(files, path));
    if (known)
        return base64_decode(out, span_of(known)) || FAIL(err, "the copy of %s is damaged", path);

    TRY(file_read(path, POLICY_FILE_MAX, out, err));
    if (files) {
        AUTO_BUF struct buf text = {0};
        base64_encode(&text, buf_span(out));
        json_object_set_new_nocheck(files, path, json_string_nocheck(buf_text(&text)));
    }
    return true;
}

bool load_is_absent(const struct load_terms *terms, const char *path)
{
    const json_t *known = json_object_get(terms->files, path);
    if (known)
        return json_is_false(known);

    bool is_absent = locate_is_absent(path);
    if (terms->files)
        json_object_set_new_nocheck(terms->files, path, json_boolean(!is_absent));
    return is_absent;
}

struct policy *load_file(struct diagnostics *diagnostics, const struct load_terms *terms,
                         struct error *err)
{
    AUTO_BUF struct buf bytes = {0};
    if (!load_read(terms, diagnostics->path, &bytes, err))
        return NULL;
    return load_bytes(buf_span(&bytes), diagnostics, terms, err);
}

struct policy *policy_parse(struct span bytes, const char *path, struct error *err)
{
    AUTO_DIAGNOSTICS struct diagnostics diagnostics = {.path = path};
    return load_bytes(bytes, &diagnostics, NULL, err);
}
