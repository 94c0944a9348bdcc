#include "cli/serve/declared.h"

#include <stdlib.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/session_directory.h"

#define FILE_VERSION 1
#define FILE_MAX (16 * MIB)
/* P4: anyone may read it, as its placeholders are useless without the socket beside it. */
#define FILE_MODE 0644
/* The longest that the API allows: such a session lasts as long as its deployment. */
#define TTL_SECONDS (60 * 60 * 24 * 3650)

bool declared_parse(struct declared_session *declared, const struct arguments *arguments,
                    struct error *err)
{
    declared->agent = arguments_value(arguments, "session");
    declared->dir = arguments_value(arguments, "session-dir");
    if (!declared->agent != !declared->dir || (declared->dir && !declared->dir[0]))
        return FAIL(err, "--session AGENT and --session-dir DIR go together; give both");
    return true;
}

json_t *declared_read(const char *dir, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/" DIRECTORY_SESSION_FILE, dir);
    AUTO_BUF struct buf text = {0};
    if (!file_read(path, FILE_MAX, &text, err))
        return NULL;
    json_auto_t *saved = json_loadb(buf_text(&text), buf_len(&text), 0, NULL);
    if (json_integer_value(json_object_get(saved, "version")) == FILE_VERSION)
        return TAKE(saved);
    error_format(err, "%s is damaged or from another version of Postern", path);
    return NULL;
}

bool declared_is_saved(const struct declared_session *declared)
{
    struct error ignored;
    json_auto_t *saved = declared->dir ? declared_read(declared->dir, &ignored) : NULL;
    return saved != NULL;
}

static bool write_session_file(const json_t *session, struct error *err)
{
    const char *dir = document_text(session, "dir");
    json_auto_t *saved = mem_check(json_pack("{s:i, s:s, s:s, s:O?, s:O?}", "version", FILE_VERSION,
                                             "id", document_text(session, "id"), "dir", dir, "env",
                                             json_object_get(session, "env"), "files",
                                             json_object_get(session, "files")));
    AUTO_FREE char *text = mem_check(json_dumps(saved, JSON_COMPACT));
    AUTO_FREE char *path = mem_format("%s/" DIRECTORY_SESSION_FILE, dir);
    return file_replace(path, span_of(text), FILE_MODE, err);
}

static const json_t *find_in_directory(const json_t *sessions, const char *dir)
{
    AUTO_FREE char *real = realpath(dir, NULL);
    for (size_t i = 0; real && i < json_array_size(sessions); i++) {
        if (strcmp(document_text(json_array_get(sessions, i), "dir"), real) == 0)
            return json_array_get(sessions, i);
    }
    return NULL;
}

/* The API gives a session's variables only once, so a session whose file is lost is useless. */
static bool is_reusable(const struct declared_session *declared, const json_t *session)
{
    struct error ignored;
    json_auto_t *saved = declared_read(declared->dir, &ignored);
    return strcmp(document_text(saved, "id"), document_text(session, "id")) == 0 &&
           strcmp(document_text(session, "agent"), declared->agent) == 0;
}

static bool call(const struct instance *instance, struct client_request request,
                 struct client_answer *answer, struct error *err)
{
    client_answer_free(answer);
    return admin_call(instance->state, instance->id, &request, answer, err) == STATUS_GOOD;
}

static bool ensure(const struct declared_session *declared, const struct instance *instance,
                   char **id, struct error *err)
{
    AUTO_ANSWER struct client_answer answer = {0};
    TRY(call(instance, (struct client_request){"GET", "/v1/sessions"}, &answer, err));

    const json_t *earlier = find_in_directory(answer.body, declared->dir);
    if (earlier && is_reusable(declared, earlier)) {
        *id = mem_strdup(document_text(earlier, "id"));
        return true;
    }
    AUTO_FREE char *path = mem_format("/v1/sessions/%s", document_text(earlier, "id"));
    TRY(!earlier || call(instance, (struct client_request){"DELETE", path}, &answer, err));

    json_auto_t *body = mem_check(json_pack("{s:i}", "ttl", TTL_SECONDS));
    AUTO_FREE char *dir = state_absolute(declared->dir, err);
    TRY(dir && document_set(body, "dir", dir, err) &&
        document_set(body, "agent", declared->agent, err));
    TRY(call(instance, (struct client_request){"POST", "/v1/sessions", body}, &answer, err) &&
        write_session_file(answer.body, err));
    *id = mem_strdup(document_text(answer.body, "id"));
    return true;
}

bool declared_ensure(const struct declared_session *declared, const struct instance *instance,
                     char **id, struct error *err)
{
    return !declared->agent || ensure(declared, instance, id, err) ||
           FAIL_WITHIN(err, "--session %s", declared->agent);
}
