#include "policy/file/preset.h"

#include "common/spelling.h"
#include "policy/file/from_yaml.h"
#include "policy/file/load.h"
#include "policy/file/locate.h"
#include "policy/shipped.h"

#define USER_SERVICES "~/.config/postern/services"

void preset_find_directories(struct policy *policy, const char *directory)
{
    struct error no_home;
    AUTO_FREE char *beside = directory ? locate_path(directory, SPAN("services"), &no_home) : NULL;
    AUTO_FREE char *own = locate_path(NULL, SPAN(USER_SERVICES), &no_home);
    if (beside)
        strlist_add_once(&policy->service_directories, span_of(beside));
    if (own)
        strlist_add_once(&policy->service_directories, span_of(own));
}

static bool find_file(struct preset *preset, const struct reader *reader, struct span name)
{
    static const char *const endings[] = {"yaml", "yml", "json"};
    const struct policy *policy = reader->policy;
    for (size_t i = 0; i < policy->service_directories.count; i++) {
        const char *directory = policy->service_directories.items[i];
        for (size_t j = 0; j < COUNT_OF(endings); j++) {
            AUTO_FREE char *path = mem_format("%s/%.*s.%s", directory, SPAN_ARGS(name), endings[j]);
            if (!load_is_absent(reader->terms, path)) {
                preset->path = TAKE(path);
                preset->directory = mem_strdup(directory);
                return true;
            }
        }
    }
    return false;
}

static const struct shipped *find_shipped(struct span name)
{
    for (const struct shipped *shipped = shipped_services; shipped->name; shipped++) {
        if (span_equal(span_of(shipped->name), name))
            return shipped;
    }
    return NULL;
}

bool preset_exists(const struct reader *reader, struct span name)
{
    AUTO_PRESET struct preset preset = {0};
    return find_shipped(name) || find_file(&preset, reader, name);
}

static bool refuse_unknown(struct span name, struct error *err)
{
    struct spelling_guess guess = {.typed = name};
    AUTO_BUF struct buf known = {0};
    for (const struct shipped *shipped = shipped_services; shipped->name; shipped++) {
        spelling_offer(&guess, shipped->name);
        buf_printf(&known, "%s, ", shipped->name);
    }
    if (guess.best)
        return FAIL(err, "there is no service \"%.*s\"; did you mean \"%s\"?", NAME_ARGS(name),
                    guess.best);
    return FAIL(err, "there is no service \"%.*s\"; use %sor write " USER_SERVICES "/NAME.yaml",
                NAME_ARGS(name), buf_text(&known));
}

bool preset_open(struct preset *preset, struct reader *reader, struct span name, struct error *err)
{
    AUTO_BUF struct buf bytes = {0};
    const struct shipped *shipped = find_shipped(name);

    if (reader_is_name(name) && find_file(preset, reader, name)) {
        TRY(load_read(reader->terms, preset->path, &bytes, err));
    } else if (shipped) {
        preset->path = mem_format("services/%s.yaml (built in)", shipped->name);
        preset->directory = mem_strdup("/");
        buf_add_text(&bytes, shipped->text);
    } else {
        return refuse_unknown(name, err);
    }

    const char *outer = reader->diagnostics->path;
    reader->diagnostics->path = preset->path;
    if (!document_from_yaml(&preset->document, buf_span(&bytes), reader->diagnostics))
        preset->document.root = NULL;
    reader->diagnostics->path = outer;
    return true;
}

void preset_close(struct preset *preset)
{
    mem_free(preset->path);
    mem_free(preset->directory);
    document_free(&preset->document);
}

const struct node *preset_credential(const struct preset *preset, const char *name)
{
    const struct node *root = preset->document.root;
    const struct node *all = root ? node_get(root, "credentials") : NULL;
    const struct node *map = all ? node_get(all, name) : NULL;
    return map && map->kind == NODE_MAP ? map : NULL;
}
