/* postern: the command line, and its help. */
#include <errno.h>
#include <stdio.h>

#include "cli/cmdline/command.h"
#include "cli/cmdline/options.h"
#include "cli/console/console.h"
#include "common/log.h"
#include "common/process.h"
#include "sandbox/control/exit_status.h"
#include "sandbox/stage_main.h"

/*
 * `postern --complete WORD... LAST` tells a shell how to finish LAST, from the commands'
 * declarations. The scripts in deploy/package/completions/ call it. Its first line is one of:
 *
 *     words        the next lines are the choices, each alone or with a tab and a description
 *     files        any path
 *     directories  a directory's path
 *     command N    after N of the words another command starts, with completions of its own
 *
 * If LAST is --flag=VALUE, the answer is about VALUE alone.
 */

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

/* `known` and `words` end with NULL. */
static void complete_print(FILE *out, const struct command *const *known, const char *const *words)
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

/* Help, and the choice of a command. */

static void print_row(FILE *out, const char *term, const char *text)
{
    fprintf(out, "  %-19s  %s\n", term, text);
}

static void print_command_help(const struct command *command)
{
    printf("Usage: postern %s [FLAG]...%s%s\n\n%s.\n", command->name, command->operands ? " " : "",
           command->operands ? command->operands : "", command->summary);
    if (command->details)
        printf("\n%s\n", command->details);

    puts("\nFlags:");
    const struct flag *flag;
    for (size_t i = 0; (flag = options_flag_at(command, i)); i++) {
        AUTO_FREE char *term = mem_format("--%s %s%s", flag->name, flag->value ? flag->value : "",
                                          flag->value && flag->repeats ? "..." : "");
        print_row(stdout, term, flag->help);
    }
    for (const struct command *const *other = commands; *other; other++) {
        if (options_in_group(*other, command->name))
            printf("\nSee also: postern %s --help\n", (*other)->name);
    }
}

static void print_group_help(FILE *out, const char *group)
{
    if (!group[0])
        fputs("Postern lets agents call approved APIs without holding the real keys.\n\n", out);
    fputs("Usage: postern COMMAND [FLAG]... [ARGUMENT]...\n\nCommands:\n", out);
    for (const struct command *const *command = commands; *command; command++) {
        if (options_in_group(*command, group))
            print_row(out, (*command)->name, (*command)->summary);
    }
    fputs("\n`postern COMMAND --help` lists its flags. `postern --version` prints the version.\n",
          out);
}

static enum status run_group(const struct arguments *arguments, bool wants_help)
{
    print_group_help(wants_help ? stdout : stderr,
                     arguments->operand_count ? arguments->operands[0] : "");
    return wants_help ? STATUS_GOOD : STATUS_USAGE;
}

static enum status run_command(const struct arguments *arguments)
{
    struct error err = {0};
    enum status status = arguments->command->run(arguments, &err);
    if (status != STATUS_GOOD && err.text[0])
        log_line("%s", err.text);
    return status;
}

static enum status dispatch(const char *const *words)
{
    AUTO(options_free) struct arguments arguments = {0};
    struct error err;

    if (words[0] && (strcmp(words[0], "--version") == 0 || strcmp(words[0], "version") == 0)) {
        puts("postern " POSTERN_VERSION);
        return STATUS_GOOD;
    }
    if (words[0] && strcmp(words[0], "--complete") == 0) {
        complete_print(stdout, commands, words + 1);
        return STATUS_GOOD;
    }
    bool starts_with_help = words[0] && strcmp(words[0], "help") == 0;
    bool parsed = options_parse(&arguments, commands, words + starts_with_help, &err);
    const struct command *command = arguments.command;
    bool wants_help = starts_with_help || arguments_has(&arguments, "help");

    if (command && wants_help) {
        print_command_help(command);
        return STATUS_GOOD;
    }
    if (!parsed) {
        log_line("%s", err.text);
        log_line("see `postern %s%s--help`", command ? command->name : "", command ? " " : "");
        return command && command->wraps ? SANDBOX_FAILED : STATUS_USAGE;
    }
    return command ? run_command(&arguments) : run_group(&arguments, wants_help);
}

int main(int argc, char **argv)
{
    fatal_init("postern", STATUS_FAILED);
    stage_dispatch(argv + (argc > 0));
    process_harden();
    if (argc == 2 && strcmp(argv[1], CONSOLE_ARGUMENT) == 0)
        console_serve();

    enum status status = dispatch((const char *const *)argv + (argc > 0));
    errno = 0;
    if (fflush(stdout) == 0 && !ferror(stdout))
        return (int)status;
    /* A reader that has seen enough, such as `head`, needs no complaint. */
    if (errno != EPIPE)
        log_line("cannot write the output: %s", errno ? strerror(errno) : "some of it is lost");
    return (int)(status == STATUS_GOOD ? STATUS_FAILED : status);
}
