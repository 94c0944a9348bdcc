/* postern secret: the encrypted store. postern-broker does the work, so only it sees the key. */
#include "cli/client/broker_command.h"
#include "cli/cmdline/document.h"

/* Takes `given`, which has the command's own flags. */
static enum status exec_broker(const struct arguments *arguments, json_t *given, struct error *err)
{
    json_auto_t *all = mem_check(given);
    if (arguments->operand_count && !document_set(all, "operand", arguments->operands[0], err))
        return STATUS_USAGE;
    return broker_command_exec(arguments, TAKE(all), err);
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    bool as_json = arguments->command->takes_json && arguments_has(arguments, "json");
    return exec_broker(arguments, json_pack("{s:b}", "json", as_json), err);
}

static enum status run_import(const struct arguments *arguments, struct error *err)
{
    json_auto_t *given = mem_check(json_pack("{s:b}", "force", arguments_has(arguments, "force")));
    if (!document_set(given, "prefix", arguments_value(arguments, "prefix"), err))
        return STATUS_USAGE;
    return exec_broker(arguments, TAKE(given), err);
}

static enum status run_rekey(const struct arguments *arguments, struct error *err)
{
    static const char *const flags[] = {"old-key", "old-passphrase", "old-transit"};
    json_auto_t *old = mem_check(json_object());

    for (size_t i = 0; i < COUNT_OF(flags); i++) {
        if (!document_set(old, flags[i] + strlen("old-"), arguments_value(arguments, flags[i]),
                          err))
            return STATUS_USAGE;
    }
    return exec_broker(arguments, json_pack("{s:O}", "old", old), err);
}

/* It accepts more operands only so that its error, unlike the parser's, does not print them. */
static enum status run_set(const struct arguments *arguments, struct error *err)
{
    if (arguments->operand_count == 1 && !strchr(arguments->operands[0], '='))
        return run(arguments, err);
    return FAIL_STATUS(STATUS_USAGE, err,
                       "a value on the command line shows in `ps` and your shell's history; give "
                       "only the name, and the value on standard input");
}

const struct command command_secret_set = {
    .name = "secret set",
    .operands = "NAME",
    .summary = "Keep a secret in the encrypted store",
    .details = "Reads the value from standard input. A policy names it as store:NAME.",
    .takes_extra_operands = true,
    .run = run_set,
};

const struct command command_secret_list = {
    .name = "secret list",
    .summary = "List the names in the store",
    .takes_json = true,
    .run = run,
};

const struct command command_secret_rm = {
    .name = "secret rm",
    .operands = "NAME",
    .summary = "Remove a secret from the store",
    .run = run,
};

const struct command command_secret_import = {
    .name = "secret import",
    .operands = "FILE",
    .summary = "Keep every value of a .env file in the store",
    .details = "Each goes under its key's name. A FILE of - is standard input. If the store\n"
               "has a different value under one of the names, nothing is imported.",
    .flags =
        (const struct flag[]){
            {"force", NULL, "Replace values that differ from the file's"},
            {"prefix", "TEXT", "Put this before each name, such as billing/"},
            {0},
        },
    .run = run_import,
};

const struct command command_secret_rekey = {
    .name = "secret rekey",
    .summary = "Encrypt the store anew, and lock it as the policy says",
    .details = "To change the lock, write the new one under `store:` and name the old one here.\n"
               "The key file that Postern has made itself need not be named.",
    .flags =
        (const struct flag[]){
            {"old-key", "SOURCE", "The key that locks it now, such as file:old.key"},
            {"old-passphrase", "SOURCE", "The passphrase that locks it now, such as env:OLD"},
            {"old-transit", "KEY", "The transit key that locks it now"},
            {0},
        },
    .run = run_rekey,
};
