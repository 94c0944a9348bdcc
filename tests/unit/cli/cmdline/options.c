/* Reading command lines. */
#include "cli/cmdline/options.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "common/buf.h"

static const struct command *const known[] = {
    &(const struct command){.name = "log", .takes_json = true},
    &(const struct command){"log verify", "[FILE]"},
    &(const struct command){
        "session new", "AGENT",
        .flags =
            (const struct flag[]){{"scope", "RULE", .repeats = true}, {"ttl", "DURATION"}, {0}}},
    &(const struct command){"exec", "COMMAND...", .wraps = true},
    NULL,
};

/* Gives "COMMAND|OPERAND...|FLAG=VALUE...", or the error. */
static void assert_reads(const char *line, const char *expected)
{
    AUTO(options_free) struct arguments arguments = {0};
    AUTO_FREE char *copy = mem_strdup(line);
    AUTO_BUF struct buf said = {0};
    const char *words[16] = {0};
    struct error err;

    char *rest = copy;
    for (size_t i = 0; line[0] && rest; i++)
        words[i] = strsep(&rest, " ");
    if (!options_parse(&arguments, known, words, &err)) {
        assert_string_equal(err.text, expected);
        return;
    }
    buf_add_text(&said, arguments.command ? arguments.command->name : "none");
    for (size_t i = 0; i < arguments.operand_count; i++)
        buf_printf(&said, "|%s", arguments.operands[i]);
    for (size_t i = 0; i < arguments.flag_count; i++)
        buf_printf(&said, "|%s=%s", arguments.flags[i].flag->name, arguments.flags[i].value);
    assert_string_equal(buf_text(&said), expected);
}

static void flags_stand_anywhere(void **state)
{
    (void)state;
    assert_reads("session new a --ttl 1h", "session new|a|ttl=1h");
    assert_reads("--ttl 1h session --state=x=y new a", "session new|a|ttl=1h|state=x=y");
    assert_reads("--state log log verify", "log verify|state=log");
    assert_reads("session new a --scope x --scope=", "session new|a|scope=x|scope=");
    assert_reads("--json log", "log|json=");
    assert_reads("log verify -- --json", "log verify|--json");
    assert_reads("log verify -", "log verify|-");
    assert_reads("session new a --scope -x --ttl -h", "session new|a|scope=-x|ttl=-h");
    assert_reads("exec --state s ls --state -- -l", "exec|ls|--state|--|-l|state=s");
}

static void help_needs_no_operands(void **state)
{
    (void)state;
    assert_reads("session new -h", "session new|help=");
    assert_reads("session --help", "none|session|help=");
    assert_reads("", "none");
}

static void mistakes_are_named(void **state)
{
    (void)state;
    assert_reads("session new", "\"session new\" needs AGENT");
    assert_reads("session new a b", "unexpected argument \"b\"");
    assert_reads("session new a --scope", "--scope needs a value: --scope RULE");
    assert_reads("session new a --scope --ttl 1h", "--scope needs a value: --scope RULE");
    assert_reads("session new a --ttl 1 --ttl 2", "--ttl is given twice; give it once");
    assert_reads("session new a --scpoe=x", "unknown flag --scpoe; did you mean --scope?");
    assert_reads("log -json", "unknown flag -json; did you mean --json?");
    assert_reads("log --jso", "unknown flag --jso; did you mean --json?");
    assert_reads("log -hh", "unknown flag -hh");
    assert_reads("log --json=no", "--json takes no value");
    assert_reads("--json log verify", "unknown flag --json");
    assert_reads("sesion new a", "unknown command \"sesion\"; did you mean \"session new\"?");
    assert_reads("session nwe", "unknown command \"session nwe\"; did you mean \"session new\"?");
    assert_reads("frobnicate", "unknown command \"frobnicate\"");
}

static void any_flag_may_come_before_its_command(void **state)
{
    (void)state;
    for (const struct command *const *one = commands; *one; one++) {
        const struct flag *flag;
        for (size_t i = 0; (flag = options_flag_at(*one, i)); i++) {
            AUTO(options_free) struct arguments arguments = {0};
            AUTO_FREE char *word = mem_format("--%s", flag->name);
            struct span name = span_of((*one)->name);
            AUTO_FREE char *first = span_dup(span_take_until(&name, ' '));
            const char *words[] = {word,     "a:1", first, name.len ? name.ptr : "--help",
                                   "--help", NULL};
            struct error err;
            if (!flag->value)
                words[1] = word;
            assert_true(options_parse(&arguments, commands, words + !flag->value, &err));
            assert_ptr_equal(arguments.command, *one);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(flags_stand_anywhere),
        cmocka_unit_test(help_needs_no_operands),
        cmocka_unit_test(mistakes_are_named),
        cmocka_unit_test(any_flag_may_come_before_its_command),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
