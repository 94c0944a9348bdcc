#include "cli/cmdline/options.h"

#include <getopt.h>

#include "common/spelling.h"

static const struct flag json_flag = {"json", NULL, "Print JSON"};
static const struct flag instance_flag = {"instance", "ID", "Reach only this instance"};
static const struct flag common_flags[] = {
    {"config", "FILE", "The policy (else POSTERN_CONFIG, else ~/.config/postern/postern.yaml)"},
    {"state", "DIR", "The state directory (else POSTERN_STATE, else ~/.local/state/postern)"},
    {"help", NULL, "Print this help", .repeats = true},
};
static const struct flag *const help_flag = &common_flags[COUNT_OF(common_flags) - 1];

const struct flag *options_flag_at(const struct command *command, size_t index)
{
    for (const struct flag *flag = command->flags; flag && flag->name; flag++) {
        if (index-- == 0)
            return flag;
    }
    if (command->takes_json && index-- == 0)
        return &json_flag;
    if (command->takes_instance && index-- == 0)
        return &instance_flag;
    return index < COUNT_OF(common_flags) ? &common_flags[index] : NULL;
}

const char *arguments_value_at(const struct arguments *arguments, const char *name, size_t index)
{
    for (size_t i = 0; i < arguments->flag_count; i++) {
        if (strcmp(arguments->flags[i].flag->name, name) == 0 && index-- == 0)
            return arguments->flags[i].value;
    }
    return NULL;
}

const char *arguments_value(const struct arguments *arguments, const char *name)
{
    return arguments_value_at(arguments, name, 0);
}

bool arguments_has(const struct arguments *arguments, const char *name)
{
    return arguments_value(arguments, name) != NULL;
}

static bool has_optional_value(const struct flag *flag)
{
    return span_ends_with(span_of(flag->value), SPAN("]"));
}

bool options_is_value(const struct flag *flag, const char *next)
{
    /* The only optional value is an address, and its colon tells it from an operand. */
    if (has_optional_value(flag))
        return next[0] != '-' && strchr(next, ':');
    return !span_starts_with(span_of(next), SPAN("--"));
}

/* getopt_long returns this for an operand, and OPTION_FIRST + N for the flag with index N. */
#define OPTION_OPERAND 1
#define OPTION_FIRST 256

static bool fail_unknown_flag(const struct option *options, struct span word, struct error *err)
{
    struct spelling_guess guess = {span_skip(word, span_starts_with(word, SPAN("--")) ? 2 : 1)};
    for (; options->name; options++)
        spelling_offer(&guess, options->name);
    if (guess.best)
        return FAIL(err, "unknown flag %.*s; did you mean --%s?", SPAN_ARGS(word), guess.best);
    return FAIL(err, "unknown flag %.*s", SPAN_ARGS(word));
}

/* `value` is the text after "=", or NULL. If the value is the next word, this moves optind on. */
static bool add_flag(struct arguments *arguments, const struct flag *flag, const char *value,
                     const char *next, struct error *err)
{
    if (!flag->repeats && arguments_has(arguments, flag->name))
        return FAIL(err, "--%s is given twice; give it once", flag->name);
    if (!flag->value && value)
        return FAIL(err, "--%s takes no value", flag->name);
    if (flag->value && !value && next && options_is_value(flag, next)) {
        value = next;
        optind++;
    }
    if (flag->value && !value && !has_optional_value(flag))
        return FAIL(err, "--%s needs a value: --%s %s", flag->name, flag->name, flag->value);
    *APPEND(arguments->flags, arguments->flag_count) = (struct given_flag){flag, value ?: ""};
    return true;
}

/* Sorts the words into operands and flags of any command in `known`. */
static bool sort_words(struct arguments *arguments, const struct command *const *known,
                       const char *const *words, struct error *err)
{
    AUTO_FREE const struct flag **flags = NULL;
    size_t flag_count = 0;
    for (const struct command *const *command = known; *command; command++) {
        for (size_t i = 0; options_flag_at(*command, i); i++)
            *APPEND(flags, flag_count) = options_flag_at(*command, i);
    }
    /* Every value is optional to getopt_long, since options_is_value decides on the next word. */
    AUTO_FREE struct option *options = mem_array(flag_count + 1, sizeof *options);
    for (size_t i = 0; i < flag_count; i++)
        options[i] =
            (struct option){flags[i]->name, optional_argument, NULL, OPTION_FIRST + (int)i};

    int count = 1, at = 1;
    while (words[count - 1])
        count++;
    AUTO_FREE char **argv = mem_array((size_t)count + 1, sizeof *argv);
    argv[0] = (char *)"postern";
    memcpy(argv + 1, words, (size_t)count * sizeof *argv);

    /* After the name of a wrapping command and one more operand, all flags are the other's. */
    size_t operands_max = known[0] && known[0]->wraps && !known[1] ? 2 : SIZE_MAX;
    /* An optind of 0 starts afresh. "-" keeps the words in order, and ":" prints no error. */
    for (optind = 0; arguments->operand_count < operands_max; at = optind) {
        int found = getopt_long(count, argv, "-:h", options, NULL);
        if (found == -1)
            break;
        if (found == OPTION_OPERAND) {
            *APPEND(arguments->operands, arguments->operand_count) = optarg;
            continue;
        }
        struct span word = span_head(span_of(argv[at]), strcspn(argv[at], "="));
        size_t index = found >= OPTION_FIRST ? (size_t)(found - OPTION_FIRST) : flag_count;
        const struct flag *flag = index < flag_count ? flags[index] : NULL;
        if (strcmp(argv[at], "-h") == 0)
            flag = help_flag;
        /* Abbreviations are refused: a new flag could change the meaning of one in a script. */
        else if (!flag || !span_equal(span_skip(word, 2), span_of(flag->name)))
            return fail_unknown_flag(options, word, err);
        TRY(add_flag(arguments, flag, optarg, argv[optind], err));
    }
    for (; optind < count; optind++)
        *APPEND(arguments->operands, arguments->operand_count) = argv[optind];
    return true;
}

/* How many operands spell the command's name; 0 if they do not. */
static size_t count_name(const struct command *command, const struct arguments *arguments)
{
    size_t count = 0;
    for (struct span name = span_of(command->name); name.len; count++) {
        if (count == arguments->operand_count ||
            !span_equal(span_take_until(&name, ' '), span_of(arguments->operands[count])))
            return 0;
    }
    return count;
}

static const struct command *find_command(const struct command *const *known,
                                          const struct arguments *arguments)
{
    const struct command *best = NULL;
    for (; *known; known++) {
        if (count_name(*known, arguments) > (best ? count_name(best, arguments) : 0))
            best = *known;
    }
    return best;
}

bool options_in_group(const struct command *command, const char *group)
{
    struct span name = span_of(command->name);
    return !group[0] ||
           (span_take_prefix(&name, span_of(group)) && span_starts_with(name, SPAN(" ")));
}

static bool is_group(const struct command *const *known, const char *word)
{
    while (*known && !options_in_group(*known, word))
        known++;
    return *known && word[0];
}

static bool fail_unknown_command(const struct command *const *known,
                                 const struct arguments *arguments, struct error *err)
{
    const char *first = arguments->operands[0];
    const char *second = arguments->operand_count > 1 ? arguments->operands[1] : "";
    AUTO_FREE char *both = mem_format("%s %s", first, second);
    const char *typed = is_group(known, first) ? both : first;
    struct spelling_guess guess = {.typed = span_of(typed)};
    struct spelling_guess of_both = {.typed = span_of(both)};

    for (; *known; known++) {
        spelling_offer(&guess, (*known)->name);
        spelling_offer(&of_both, (*known)->name);
    }
    const char *best = guess.best ? guess.best : of_both.best;
    if (best)
        return FAIL(err, "unknown command \"%s\"; did you mean \"%s\"?", typed, best);
    return FAIL(err, "unknown command \"%s\"", typed);
}

static bool check_operands(struct arguments *arguments, struct error *err)
{
    const struct command *command = arguments->command;
    size_t name_count = count_name(command, arguments), least = 0, most = 0;

    arguments->operand_count -= name_count;
    memmove(arguments->operands, arguments->operands + name_count,
            arguments->operand_count * sizeof arguments->operands[0]);
    if (arguments_has(arguments, "help"))
        return true;
    struct span names = span_of(command->operands);
    bool has_no_limit =
        command->takes_extra_operands || span_search(names, SPAN("...")) < names.len;
    for (span_take_prefix(&names, SPAN("-- ")); names.len; most++)
        least += !span_starts_with(span_take_until(&names, ' '), SPAN("["));
    if (arguments->operand_count < least)
        return FAIL(err, "\"%s\" needs %s", command->name, command->operands);
    if (arguments->operand_count > most && !has_no_limit)
        return FAIL(err, "unexpected argument \"%s\"", arguments->operands[most]);
    return true;
}

/* Flags may come before a command's name, and one flag may take a value in only some commands. */
static const struct command *find_by_own_flags(const struct command *const *known,
                                               const char *const *words)
{
    const struct command *best = NULL;
    size_t best_count = 0;
    for (; *known; known++) {
        AUTO(options_free) struct arguments attempt = {0};
        struct error unused;
        sort_words(&attempt, (const struct command *[]){*known, NULL}, words, &unused);
        if (count_name(*known, &attempt) > best_count) {
            best = *known;
            best_count = count_name(best, &attempt);
        }
    }
    return best;
}

bool options_parse(struct arguments *arguments, const struct command *const *known,
                   const char *const *words, struct error *err)
{
    /* With every command's flags, a command is found even if it is given one that it lacks. */
    bool sorted = sort_words(arguments, known, words, err);
    const struct command *command = find_command(known, arguments);
    if (!command)
        command = find_by_own_flags(known, words);
    if (!command) {
        size_t count = arguments->operand_count;
        if (count > 1 || (count == 1 && !is_group(known, arguments->operands[0])))
            return fail_unknown_command(known, arguments, err);
        return sorted;
    }
    options_free(arguments);
    arguments->command = command;
    TRY(sort_words(arguments, (const struct command *[]){command, NULL}, words, err));
    return check_operands(arguments, err);
}

void options_free(struct arguments *arguments)
{
    mem_free(arguments->operands);
    mem_free(arguments->flags);
    *arguments = (struct arguments){0};
}
