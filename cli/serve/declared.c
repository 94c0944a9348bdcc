#include "cli/serve/declared.h"

#include <stdio.h>
#include <stdlib.h>

#include "cli/client/admin_api.h"
#include "cli/cmdline/document.h"
#include "common/file.h"
#include "common/session_directory.h"

#define NOTE_VERSION 1
#define NOTE_MAX (16 * MIB)
/* As open as the socket beside it, without which its placeholders are worth nothing. */
#define NOTE_MODE 0644
/* The longest that the API allows: such a session lasts as long as its deployment. */
#define TTL_SECONDS (60 * 60 * 24 * 3650)

struct broker {
    struct admin_client admin;
    const char *instance;
};

bool declared_parse(struct declared *declared, const struct arguments *arguments, struct error *err)
{
    declared->agent = arguments_value(arguments, "session");
    declared->dir = arguments_value(arguments, "session-dir");
    if (!declared->agent != !declared->dir || (declared->dir && !declared->dir[0]))
        return FAIL(err, "--session AGENT and --session-dir DIR go together; give both");
    return true;
}

json_t *declared_read(const char *dir, struct error *err)
{
    AUTO_FREE char *path = mem_format("%s/" DIRECTORY_NOTE, dir);
    AUTO_BUF struct buf text = {0};
    if (!file_read(path, NOTE_MAX, &text, err))
        return NULL;
    AUTO_JSON json_t *note = json_loadb(buf_text(&text), buf_len(&text), 0, NULL);
    if (json_integer_value(json_object_get(note, "version")) == NOTE_VERSION)
        return TAKE(note);
    error_format(err, "%s is damaged or from another version of Postern", path);
    return NULL;
}

bool declared_is_saved(const struct declared *declared)
{
    struct error ignored;
    AUTO_JSON json_t *note = declared->dir ? declared_read(declared->dir, &ignored) : NULL;
    return note != NULL;
}

static bool write_note(const json_t *session, struct error *err)
{
    const char *dir = document_text(session, "dir");
    AUTO_JSON json_t *note = mem_check(json_pack("{s:i, s:s, s:s, s:O?, s:O?}", "version",
                                                 NOTE_VERSION, "id", document_text(session, "id"),
                                                 "dir", dir, "env", json_object_get(session, "env"),
                                                 "files", json_object_get(session, "files")));
    AUTO_FREE char *text = mem_check(json_dumps(note, JSON_COMPACT));
    AUTO_FREE char *path = mem_format("%s/" DIRECTORY_NOTE, dir);
    return file_replace(path, span_of(text), NOTE_MODE, err);
}

static bool call(const struct broker *broker, struct client_request request,
                 struct client_answer *answer, struct error *err)
{
    return admin_call(&broker->admin, broker->instance, &request, answer, err) == STATUS_GOOD;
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

/* A session's variables are given only once, so one whose note is lost is of no use. */
static bool can_go_on(const struct declared *declared, const json_t *session)
{
    struct error ignored;
    AUTO_JSON json_t *note = declared_read(declared->dir, &ignored);
    return strcmp(document_text(note, "id"), document_text(session, "id")) == 0 &&
           strcmp(document_text(session, "agent"), declared->agent) == 0;
}

static bool end(const struct broker *broker, const json_t *session, struct error *err)
{
    AUTO_FREE char *path = mem_format("/v1/sessions/%s", document_text(session, "id"));
    AUTO_ANSWER struct client_answer answer = {0};
    return call(broker, (struct client_request){"DELETE", path}, &answer, err);
}

static bool adopt(struct declared *declared, const json_t *session)
{
    return snprintf(declared->id, sizeof declared->id, "%s", document_text(session, "id")) > 0;
}

static bool start(const struct broker *broker, struct declared *declared, struct error *err)
{
    AUTO_JSON json_t *body = mem_check(json_pack("{s:i}", "ttl", TTL_SECONDS));
    AUTO_FREE char *dir = state_absolute(declared->dir, err);
    AUTO_ANSWER struct client_answer answer = {0};
    return dir && document_set(body, "dir", dir, err) &&
           document_set(body, "agent", declared->agent, err) &&
           call(broker, (struct client_request){"POST", "/v1/sessions", body}, &answer, err) &&
           write_note(answer.body, err) && adopt(declared, answer.body);
}

bool declared_ensure(struct declared *declared, const char *state, const char *instance,
                     struct error *err)
{
    if (!declared->agent)
        return true;
    const struct broker broker = {{.state = (char *)state}, instance};
    AUTO_ANSWER struct client_answer sessions = {0};
    TRY(call(&broker, (struct client_request){"GET", "/v1/sessions"}, &sessions, err));

    const json_t *earlier = find_in_directory(sessions.body, declared->dir);
    if (earlier && can_go_on(declared, earlier))
        return adopt(declared, earlier);
    return (!earlier || end(&broker, earlier, err)) && start(&broker, declared, err);
}
