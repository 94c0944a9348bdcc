/* postern audit verify: picks the key and the chains, and prints the verifier's findings. */
#include <inttypes.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#include "audit/verifier.h"
#include "cli/cmdline/document.h"
#include "common/state.h"
#include "common/text.h"

static const struct {
    const char *name, *text;
} states[] = {
    [AUDIT_CLOSED] = {"closed", "the instance stopped cleanly"},
    [AUDIT_CONTINUED] = {"continued", "the chain goes on in its next file"},
    [AUDIT_LIVE] = {"live", "the instance is live"},
    [AUDIT_CRASHED] = {"crashed", "the instance crashed or was killed"},
    [AUDIT_UNKNOWN] = {"unknown", "with no last checkpoint and no seal, later records may be lost"},
    [AUDIT_PRUNED] = {"pruned", "nothing is left of it"},
    [AUDIT_FAULTY] = {"faulty"},
};

struct verify_report {
    json_t *chains; /* for --json; NULL to print a line for each chain */
    bool is_faulty;
};

static void add_sentence(struct buf *out, const struct audit_finding *found)
{
    if (found->state == AUDIT_FAULTY) {
        buf_add_text(out, found->path);
        if (found->line)
            buf_printf(out, ":%" PRIu64, found->line);
        buf_printf(out, ": %s", found->fault.text);
        return;
    }
    buf_printf(out, "%s: ok, %" PRIu64 " sealed records", found->chain,
               found->records - found->unsealed);
    if (found->unsealed)
        buf_printf(out, " and an unsealed tail of %" PRIu64, found->unsealed);
    if (found->torn)
        buf_add_text(out, ", then an unsealed part of a record");
    if (found->pruned)
        buf_printf(out, "; retention removed the files up to number %" PRIu64, found->pruned);
    buf_printf(out, "; %s", states[found->state].text);
}

static json_t *finding_to_json(const struct audit_finding *found)
{
    bool is_faulty = found->state == AUDIT_FAULTY;
    return mem_check(json_pack("{ss ss? so sI sI sI sI so?}", "state", states[found->state].name,
                               "chain", found->chain, "file", document_string(span_of(found->path)),
                               "line", (json_int_t)found->line, "records",
                               (json_int_t)found->records, "unsealed", (json_int_t)found->unsealed,
                               "pruned", (json_int_t)found->pruned, "fault",
                               is_faulty ? document_string(span_of(found->fault.text)) : NULL));
}

/* Frees the finding. */
static void report_finding(struct verify_report *report, struct audit_finding *found)
{
    report->is_faulty |= found->state == AUDIT_FAULTY;
    if (report->chains) {
        json_array_append_new(report->chains, finding_to_json(found));
    } else {
        AUTO_BUF struct buf text = {0}, line = {0};
        add_sentence(&text, found);
        text_add_escaped(&line, buf_span(&text));
        puts(buf_text(&line));
    }
    audit_finding_free(found);
}

static void report_listing(struct verify_report *report, const struct audit_trust *trust,
                           const char *directory, const struct audit_listing *listing)
{
    struct audit_finding found = {0};
    for (size_t i = 0; i < listing->count; i++) {
        audit_verify_chain(trust, directory, &listing->chains[i], &found);
        if (found.state == AUDIT_GONE)
            audit_finding_free(&found);
        else
            report_finding(report, &found);
    }
    for (size_t i = 0; i < listing->strays.count; i++) {
        found.state = AUDIT_FAULTY;
        found.path = mem_strdup(listing->strays.items[i]);
        error_format(&found.fault,
                     "no chain has a file of this name; move it out of the directory");
        report_finding(report, &found);
    }
}

static bool read_key(const struct arguments *arguments, const char *state,
                     struct audit_trust *trust, struct error *err)
{
    const char *given = arguments_value(arguments, "key");
    if (given)
        return chain_read_key(given, CHAIN_PUBLIC, &trust->key, err);

    AUTO_FREE char *path = state_path(state, CHAIN_PUBLIC_KEY);
    struct error cause;
    return chain_read_key(path, CHAIN_PUBLIC, &trust->key, &cause) ||
           FAIL(err, "%s; name the log's state directory with --state, or its key with --key",
                cause.text);
}

static bool verify(const struct arguments *arguments, const char *state,
                   struct verify_report *report, struct error *err)
{
    const char *target = arguments->operand_count ? arguments->operands[0] : NULL;
    struct stat status = {.st_mode = S_IFDIR};
    if (target && stat(target, &status) < 0)
        return FAIL_ERRNO(err, "cannot read %s", target);

    AUTO_FREE char *path = target ? mem_strdup(target) : state_path(state, STATE_AUDIT);
    const char *directory = S_ISDIR(status.st_mode) ? path : dirname(path);
    AUTO_FREE char *own_seals = state_path(state, CHAIN_SEALS);
    AUTO_FREE char *copied_seals = mem_format("%s/../" CHAIN_SEALS, directory);
    /* Seals are signed, so it is safe to take those that came with a copy of the log. */
    bool is_copy = target && arguments_has(arguments, "key");
    struct audit_trust trust = {
        .seal_directories = {is_copy ? copied_seals : own_seals, is_copy ? own_seals : NULL},
        .needs_seal = !is_copy,
    };

    if (!S_ISDIR(status.st_mode)) {
        struct audit_finding found = {0};
        TRY(read_key(arguments, state, &trust, err));
        audit_verify_file(&trust, target, &found);
        report_finding(report, &found);
        return true;
    }
    AUTO(audit_listing_free) struct audit_listing listing = {0};
    TRY(audit_list(directory, target ? copied_seals : own_seals,
                   arguments_value(arguments, "instance"), &listing, err));
    if (listing.count + listing.strays.count == 0)
        return FAIL(err, "there is no audit log%s in %s to verify",
                    arguments_has(arguments, "instance") ? " of that instance" : "", directory);
    TRY(read_key(arguments, state, &trust, err));
    report_listing(report, &trust, directory, &listing);
    return true;
}

static enum status run(const struct arguments *arguments, struct error *err)
{
    json_auto_t *chains = arguments_has(arguments, "json") ? mem_check(json_array()) : NULL;
    struct verify_report report = {chains};
    AUTO_FREE char *state = state_find(arguments_value(arguments, "state"), err);
    bool checked = state && verify(arguments, state, &report, err);
    json_auto_t *summary = json_pack("{sbsO*}", "ok", !report.is_faulty, "chains", chains);
    if (checked && chains)
        document_print(summary, JSON_COMPACT);
    return checked && !report.is_faulty ? STATUS_GOOD : STATUS_FAILED;
}

const struct command command_audit_verify = {
    .name = "audit verify",
    .operands = "[FILE]",
    .summary = "Check that the audit log is whole and unchanged",
    .details =
        "FILE is one file of the log, or a directory of them. Without it, every chain of the\n"
        "state directory is checked. A fault is reported with its file and line.",
    .flags =
        (const struct flag[]){
            {"key", "FILE", "The public key to trust, in place of STATE/" CHAIN_PUBLIC_KEY}, {0}},
    .takes_json = true,
    .takes_instance = true,
    .run = run,
};
