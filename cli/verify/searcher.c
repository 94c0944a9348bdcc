#include "cli/verify/searcher.h"

#include "cli/cmdline/document.h"
#include "common/random.h"
#include "sandbox/verify/probes.h"

#define DECOY_LENGTH 32

bool searcher_start(struct search *searcher, const struct settings *settings, int input,
                    struct job *job, struct error *err)
{
    char variable[DECOY_LENGTH + 1], file[DECOY_LENGTH + 1];
    random_text(variable, DECOY_LENGTH);
    random_text(file, DECOY_LENGTH);
    strlist_take(&job->environment, mem_format(PROBES_DECOY_VARIABLE "=%s", variable));
    STRLIST_ADD(&job->files, PROBES_DECOY_FILE, file);

    json_t *decoys =
        mem_check(json_pack("{s{ssss}}", "decoys", "variable", variable, "file", file));
    return search_start(searcher, "search", settings, decoys, input, err);
}

static void judge_secrets(const json_t *outcome, json_t *checks)
{
    struct verify_check check = {"secret", "secrets"};
    AUTO_BUF struct buf others = {0};
    const json_t *each;
    size_t i;

    if (!outcome)
        check_fault(&check, "the search has failed");
    json_array_foreach (json_object_get(outcome, "found"), i, each) {
        if (!json_is_true(json_object_get(each, "decoy")))
            check_fault(&check, "the secret of %s is in %s", document_text(each, "name"),
                        document_text(each, "place"));
    }
    json_array_foreach (json_object_get(outcome, "unread"), i, each) {
        if (json_is_true(json_object_get(each, "granted")))
            check_fault(&check, "cannot look for the secret of %s: %s", document_text(each, "name"),
                        document_text(each, "why"));
        else
            buf_printf(&others, "%s %s", buf_len(&others) ? "," : "; could not fetch",
                       document_text(each, "name"));
    }
    int count = (int)json_integer_value(json_object_get(outcome, "secrets"));
    AUTO_FREE char *hint = mem_format("there is no secret to look for; give verify the --config, "
                                      "--service or --secret that run will have%s",
                                      buf_text(&others));
    if (count || check.faults)
        check_end(&check, checks, "looked for %d of the policy's secrets, and found none%s", count,
                  buf_text(&others));
    else
        check_skip(&check, checks, hint);
}

static void judge_decoys(const json_t *outcome, json_t *checks)
{
    static const struct {
        const char *name, *ending, *where;
    } decoys[] = {
        {"variable", PROBES_ENVIRONMENT, "the environment"},
        {"variable", "/environ", "/proc"},
        {"file", "/" PROBES_DECOY_FILE, "the home directory"},
    };
    struct verify_check check = {"secret", "decoys"};

    for (size_t at = 0; at < COUNT_OF(decoys); at++) {
        const json_t *each;
        bool is_found = false;
        size_t i;
        json_array_foreach (json_object_get(outcome, "found"), i, each)
            is_found |=
                strcmp(document_text(each, "name"), decoys[at].name) == 0 &&
                span_ends_with(span_of(document_text(each, "place")), span_of(decoys[at].ending));
        if (!is_found)
            check_fault(&check, "the search missed the decoy in %s", decoys[at].where);
    }
    check_end(&check, checks, "the same search found decoys in the environment, /proc and a file");
}

void searcher_judge(struct search *searcher, json_t *checks)
{
    AUTO_JSON json_t *outcome = search_wait(searcher);
    judge_secrets(outcome, checks);
    judge_decoys(outcome, checks);
}
