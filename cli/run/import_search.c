#include "cli/run/import_search.h"

#include "cli/client/broker_command.h"
#include "cli/cmdline/document.h"
#include "common/file.h"

#define PIECE_MAX MIB

/* A file's place is its number. */
static int open_pieces(const struct imported *imported, struct error *err)
{
    AUTO_BUF struct buf pieces = {0};
    for (size_t i = 0; i < imported->count; i++) {
        struct span rest = buf_span(&imported->files[i].contents.bytes);
        if (rest.len)
            buf_add_number(&pieces, i);
        while (rest.len) {
            buf_add_byte(&pieces, '\0');
            buf_add_number(&pieces, MIN(rest.len, PIECE_MAX));
            buf_add_byte(&pieces, '\0');
            buf_add(&pieces, span_take(&rest, PIECE_MAX));
        }
    }
    return file_in_memory(buf_span(&pieces), err);
}

static json_t *ask_broker(const struct imported *imported, const struct run_settings *settings,
                          struct error *err)
{
    AUTO(broker_command_free) struct broker_command searcher = {0};
    AUTO_FD int input = open_pieces(imported, err);
    const struct broker_request request = {"imports",
                                           settings->state,
                                           settings->config,
                                           settings->document,
                                           .snapshot = settings->snapshot,
                                           .input = input};
    bool has_started = input >= 0 && broker_command_start(&searcher, &request, err);
    return has_started ? broker_command_wait_json(&searcher, err) : NULL;
}

bool import_search(struct imported *imported, const struct run_settings *settings,
                   struct error *err)
{
    if (!imported->count || !settings->policy->credential_count)
        return true;
    json_auto_t *result = ask_broker(imported, settings, err);
    if (!result)
        return FAIL_WITHIN(err, "cannot search the files of sandbox.import for your secrets");

    const json_t *found;
    size_t i;
    json_array_foreach (json_object_get(result, "found"), i, found) {
        uint64_t number;
        if (!span_to_number(span_of(document_text(found, "place")), imported->count - 1, &number))
            return FAIL(err, "internal error: the search of your files names an unknown one");
        struct imported_file *file = &imported->files[number];
        if (file->contents.exists)
            strlist_take(
                &imported->notices,
                mem_format(
                    "%s is not copied into the sandbox, because it holds the secret of \"%s\"; "
                    "move that elsewhere",
                    file->source, document_text(found, "name")));
        contents_free(&file->contents);
    }
    return true;
}
