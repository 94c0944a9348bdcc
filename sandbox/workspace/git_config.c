#include "sandbox/workspace/git_config.h"

#include "sandbox/workspace/git.h"
#include "sandbox/workspace/git_keys.h"

void git_config_add(struct git_config *config, const char *key, const char *value)
{
    *APPEND(config->of, config->count) =
        (struct git_setting){mem_strdup(key), value ? mem_strdup(value) : NULL};
}

bool git_config_parse(struct git_config *config, struct span text, struct error *err)
{
    AUTO_BUF struct buf list = {0};
    const struct git_call call = {
        .arguments = GIT_LIST("config", "--file", "-", "--no-includes", "--null", "--list"),
        .input = text,
    };

    if (text.len > GIT_CONFIG_MAX)
        return FAIL(err, "a git config file is over %zu MiB; shorten it", GIT_CONFIG_MAX / MIB);
    TRY(!text.len || git_run(&call, &list, err));
    for (struct span rest = buf_span(&list); rest.len;) {
        struct span entry = span_take_until(&rest, '\0');
        bool has_value = span_contains(entry, '\n');
        char *key = span_dup(span_take_until(&entry, '\n'));
        *APPEND(config->of, config->count) =
            (struct git_setting){key, has_value ? span_dup(entry) : NULL};
    }
    return true;
}

const char *git_config_get(const struct git_config *config, const char *key)
{
    for (size_t i = config->count; i-- > 0;) {
        if (strcmp(config->of[i].key, key) == 0)
            return config->of[i].value ?: "true";
    }
    return NULL;
}

static void add_quoted(struct buf *out, struct span text)
{
    buf_add_byte(out, '"');
    for (size_t i = 0; i < text.len; i++) {
        if (strchr("\"\\\n", text.ptr[i]))
            buf_add_byte(out, '\\');
        buf_add_byte(out, text.ptr[i] == '\n' ? 'n' : text.ptr[i]);
    }
    buf_add_byte(out, '"');
}

static bool needs_no_quotes(char c)
{
    return c != ' ' && !ascii_is_control(c) && !strchr("\"\\#;", c);
}

static void add_header(struct buf *out, struct span section)
{
    bool has_subsection = span_contains(section, '.');
    struct span name = span_take_until(&section, '.');
    buf_printf(out, "[%.*s%s", SPAN_ARGS(name), has_subsection ? " " : "");
    if (has_subsection)
        add_quoted(out, section);
    buf_add_text(out, "]\n");
}

void git_config_format(const struct git_config *config, struct buf *out)
{
    struct span current = SPAN("");
    for (size_t i = 0; i < config->count; i++) {
        const struct git_setting *setting = &config->of[i];
        const char *dot = strrchr(setting->key, '.');
        /* Git lists a key that precedes every section, but nothing can ask for it. */
        if (!dot)
            continue;
        struct span section = span_make(setting->key, (size_t)(dot - setting->key));
        if (!span_equal(section, current))
            add_header(out, section);
        current = section;
        buf_printf(out, "\t%s%s", dot + 1, setting->value ? " = " : "");
        if (span_all(span_of(setting->value), needs_no_quotes))
            buf_add(out, span_of(setting->value));
        else
            add_quoted(out, span_of(setting->value));
        buf_add_byte(out, '\n');
    }
}

void git_config_free(struct git_config *config)
{
    for (size_t i = 0; i < config->count; i++) {
        mem_free(config->of[i].key);
        mem_free(config->of[i].value);
    }
    mem_free(config->of);
    *config = (struct git_config){0};
}

bool git_config_sanitize(struct span text, struct buf *out, struct error *err)
{
    AUTO_GIT_CONFIG struct git_config all = {0};
    AUTO_GIT_CONFIG struct git_config kept = {0};

    if (!git_text_may_hold_credential(text)) {
        buf_add(out, text);
        return true;
    }
    /* Written afresh, without comments: an old token is often commented out. */
    TRY(git_config_parse(&all, text, err));
    for (size_t i = 0; i < all.count; i++) {
        AUTO_FREE char *clean = git_key_without_credential(all.of[i].key, all.of[i].value ?: "");
        if (clean)
            git_config_add(&kept, all.of[i].key, all.of[i].value ? clean : NULL);
    }
    git_config_format(&kept, out);
    return true;
}

bool git_config_adds_program(struct span before, struct span after, struct words *keys)
{
    AUTO_GIT_CONFIG struct git_config old = {0};
    AUTO_GIT_CONFIG struct git_config new = {0};
    struct error ignored;
    bool is_found = false;

    if (span_equal(before, after))
        return false;
    if (!git_config_parse(&new, after, &ignored))
        return true;
    /* If it cannot be parsed, every setting is new. */
    bool has_old = git_config_parse(&old, before, &ignored);
    for (size_t i = 0; i < new.count; i++) {
        const char *key = new.of[i].key, *value = new.of[i].value ?: "true";
        bool is_known = !git_key_runs_program(key, value);
        for (size_t j = 0; has_old && !is_known && j < old.count; j++)
            is_known = !strcmp(old.of[j].key, key) && !strcmp(old.of[j].value ?: "true", value);
        if (!is_known && keys)
            WORDS_ADD(keys, key);
        is_found |= !is_known;
    }
    return is_found;
}
