#include "cli/cmdline/complete.h"

#include "cli/cmdline/options.h"

/* The command line up to the word that is being completed. */
struct partial_line {
    const struct command *const *known;
    char *name;                    /* the words of a command or a group, so far */
    const struct command *command; /* the one with just that name, if any */
    size_t operand_count;
    bool flags_ended;
    const struct flag *open_flag; /* the next word may be its value */
};

static void line_free(struct partial_line *line)
{
    mem_free(line->name);
}

static bool is_flag(const struct partial_line *line, const char *word)
{
    return !line->flags_ended && word[0] == '-';
}

static const struct flag *flag_of(const struct command *command, struct span name)
{
    const struct flag *flag;
    for (size_t i = 0; (flag = options_flag_at(command, i)); i++) {
        if (span_equal(name, span_of(flag->name)))
            break;
    }
    return flag;
}

/* The flag that `word` names, if it takes a value. Before a command's name, any flag counts. */
static const struct flag *flag_with_value(const struct partial_line *line, const char *word)
{
    struct span rest = span_of(word);
    struct span name = span_take_prefix(&rest, SPAN("--")) ? span_take_until(&rest, '=') : SPAN("");
    const struct flag *flag = line->command ? flag_of(line->command, name) : NULL;

    for (const struct command *const *command = line->known; !flag && *command; command++) {
        if (options_in_group(*command, line->name))
            flag = flag_of(*command, name);
    }
    return flag && flag->value ? flag : NULL;
}

static bool take_name(struct partial_line *line, const char *word)
{
    AUTO_FREE char *name = mem_format("%s%s%s", line->name, line->name[0] ? " " : "", word);
    const struct command *named = NULL;
    bool is_group = false;

    for (const struct command *const *command = line->known; *command; command++) {
        if (strcmp((*command)->name, name) == 0)
            named = *command;
        is_group |= options_in_group(*command, name);
    }
    REQUIRE(named || is_group);
    mem_free(line->name);
    line->name = TAKE(name);
    line->command = named;
    return true;
}

static bool is_value(const struct partial_line *line, const char *word)
{
    return line->open_flag && options_is_value(line->open_flag, word);
}

static bool starts_other_command(const struct partial_line *line, const char *word)
{
    return line->command && line->command->wraps && !is_value(line, word) && !is_flag(line, word);
}

static void take_word(struct partial_line *line, const char *word)
{
    bool was_value = is_value(line, word);
    line->open_flag = NULL;
    if (was_value)
        return;
    if (is_flag(line, word)) {
        line->flags_ended = strcmp(word, "--") == 0;
        line->open_flag = strchr(word, '=') ? NULL : flag_with_value(line, word);
    } else if (line->operand_count || !take_name(line, word)) {
        line->operand_count++;
    }
}

/* `value` is the value's name in --help, such as "[FILE]". */
static const char *kind_of(const char *value)
{
    if (strstr(value, "FILE") || strstr(value, "PATH"))
        return "files";
    return strstr(value, "DIR") ? "directories" : "words";
}

static void offer(FILE *out, struct span typed, struct span word, const char *description)
{
    if (span_starts_with(word, typed))
        fprintf(out, "%.*s%s%s\n", SPAN_ARGS(word), description[0] ? "\t" : "", description);
}

static void offer_values(FILE *out, const struct flag *flag, const char *typed)
{
    fprintf(out, "%s\n", flag ? kind_of(flag->value) : "words");
    for (struct span rest = span_of(flag && flag->choices ? flag->choices : ""); rest.len;)
        offer(out, span_of(typed), span_take_until(&rest, ' '), "");
}

static void offer_flags(FILE *out, const struct partial_line *line, const char *typed)
{
    const struct flag *flag;

    fputs("words\n", out);
    if (!line->name[0])
        offer(out, span_of(typed), SPAN("--version"), "Print the version");
    if (!line->command)
        offer(out, span_of(typed), SPAN("--help"), "List the commands");
    for (size_t i = 0; line->command && (flag = options_flag_at(line->command, i)); i++) {
        AUTO_FREE char *word = mem_format("--%s", flag->name);
        offer(out, span_of(typed), span_of(word), flag->help);
    }
}

/* Whether a command before `end` in the table has `name` for its name or its group. */
static bool is_offered(const struct partial_line *line, const struct command *const *end,
                       struct span name)
{
    AUTO_FREE char *text = span_dup(name);
    for (const struct command *const *command = line->known; command < end; command++) {
        if (strcmp((*command)->name, text) == 0 || options_in_group(*command, text))
            return true;
    }
    return false;
}

static void offer_names(FILE *out, const struct partial_line *line, const char *typed)
{
    const char *group = line->name;
    size_t prefix = group[0] ? strlen(group) + 1 : 0;
    for (const struct command *const *command = line->known; *command; command++) {
        struct span rest = span_skip(span_of((*command)->name), prefix);
        struct span word = span_take_until(&rest, ' ');
        if (options_in_group(*command, group) &&
            !is_offered(line, command, span_make((*command)->name, prefix + word.len)))
            offer(out, span_of(typed), word, rest.len ? "" : (*command)->summary);
    }
}

static void offer_operands(FILE *out, const struct partial_line *line, const char *typed)
{
    struct span names =
        span_of(line->command && line->command->operands ? line->command->operands : "");
    for (size_t i = 0; i < line->operand_count; i++)
        span_take_until(&names, ' ');
    AUTO_FREE char *name = span_dup(span_take_until(&names, ' '));

    fprintf(out, "%s\n", kind_of(name));
    if (!line->operand_count)
        offer_names(out, line, typed);
}

void complete_print(FILE *out, const struct command *const *known, const char *const *words)
{
    AUTO(line_free) struct partial_line line = {known, mem_strdup("")};
    size_t at = words[0] && words[1] && strcmp(words[0], "help") == 0;

    for (; words[at] && words[at + 1] && !starts_other_command(&line, words[at]); at++)
        take_word(&line, words[at]);

    const char *last = words[at] ? words[at] : "";
    if (starts_other_command(&line, last))
        fprintf(out, "command %zu\n", at);
    else if (is_value(&line, last))
        offer_values(out, line.open_flag, last);
    else if (!is_flag(&line, last))
        offer_operands(out, &line, last);
    else if (strchr(last, '='))
        offer_values(out, flag_with_value(&line, last), strchr(last, '=') + 1);
    else
        offer_flags(out, &line, last);
}
