#include "cli/verify/report.h"

#include <stdio.h>

#include "cli/cmdline/document.h"
#include "sandbox/verify/verify_check.h"

static const char *const layer_names[] = {"image", "process", "secret", "network"};

static bool has_result(const json_t *part, const char *result)
{
    return strcmp(document_text(part, "result"), result) == 0;
}

static const char *sum_up(const json_t *parts)
{
    const char *result = json_array_size(parts) ? CHECK_NOT_APPLICABLE : CHECK_FAIL;
    const json_t *part;
    size_t i;

    json_array_foreach (parts, i, part) {
        if (has_result(part, CHECK_PASS))
            result = CHECK_PASS;
        else if (!has_result(part, CHECK_NOT_APPLICABLE))
            return CHECK_FAIL;
    }
    return result;
}

static json_t *gather(const char *layer, const json_t *checks)
{
    json_t *own = mem_check(json_array()), *check;
    size_t i;

    json_array_foreach (checks, i, check) {
        if (strcmp(document_text(check, "layer"), layer) != 0)
            continue;
        json_t *copy = mem_check(json_copy(check));
        json_object_del(copy, "layer");
        json_array_append_new(own, copy);
    }
    return json_pack("{ssssso}", "name", layer, "result", sum_up(own), "checks", own);
}

json_t *report_new(const char *backend, const json_t *checks)
{
    json_t *layers = mem_check(json_array());
    for (size_t i = 0; i < COUNT_OF(layer_names); i++)
        json_array_append_new(layers, mem_check(gather(layer_names[i], checks)));
    return mem_check(
        json_pack("{ssssso}", "backend", backend, "result", sum_up(layers), "layers", layers));
}

bool report_has_passed(const json_t *report)
{
    return has_result(report, CHECK_PASS);
}

static const char *show(const json_t *part)
{
    return has_result(part, CHECK_PASS) ? "pass" : has_result(part, CHECK_FAIL) ? "FAIL" : "n/a";
}

void report_print_table(const json_t *report)
{
    const json_t *layer, *check;
    size_t i, j;

    json_array_foreach (json_object_get(report, "layers"), i, layer) {
        printf("%-13s %s\n", document_text(layer, "name"), show(layer));
        json_array_foreach (json_object_get(layer, "checks"), j, check)
            printf("  %-11s %-5s %s\n", document_text(check, "name"), show(check),
                   document_text(check, "evidence"));
    }
}
