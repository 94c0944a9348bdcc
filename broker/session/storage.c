#include "broker/session/storage.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "broker/broker.h"
#include "broker/session/records.h"
#include "broker/session/scope.h"
#include "common/file.h"
#include "common/json.h"
#include "common/log.h"
#include "common/work.h"

#define FORMAT_VERSION 1
#define SUFFIX ".json"
#define FILE_SIZE_MAX (16 * MIB)

static char *path_for(const struct broker *broker, const char *id)
{
    return mem_format("%s/%s" SUFFIX, broker->kept, id);
}

json_t *saved_settings(const struct session *session)
{
    json_t *scopes = mem_check(json_array());
    for (size_t i = 0; i < session->scope_count; i++)
        json_array_append_new(scopes, scope_to_json(session->scopes[i]));

    return mem_check(json_pack(
        "{s:s, s:s, s:s?, s:s?, s:o, s:o, s:o, s:s?, s:s?, s:s?, s:b}", "id", session->id, "agent",
        session->agent_name, "role", session->role_name, "principal", session->principal,
        "created_at", json_time(session->created_at), "expires_at", json_time(session->expires_at),
        "scopes", scopes, "listen", session->port.bound, "from", session->from_text, "mount_at",
        session->mount_at, "paused", session->is_paused));
}

static json_t *placeholders_to_json(const struct session *session)
{
    json_t *list = mem_check(json_array());
    const struct token *token;

    TAILQ_FOREACH (token, &session->wallet.placeholders, link) {
        AUTO_FREE char *digest = digest_to_hex(&token->digest);
        json_array_append_new(list,
                              json_pack("{s:s, s:s, s:s}", "id", token->id, "credential",
                                        cached_secret_name(token->holding), "sha256", digest));
    }
    return list;
}

static bool write_with(typeof(file_replace) *replace, const struct session *session,
                       struct error *err)
{
    if (!session->broker->kept)
        return true;
    AUTO_FREE char *path = path_for(session->broker, session->id);
    AUTO_FREE char *password = digest_to_hex(&session->password);
    AUTO_BUF struct buf text = {0};
    json_auto_t *file =
        json_pack("{s:i, s:s?, s:s, s:o}", "version", FORMAT_VERSION, "dir",
                  session->has_own_directory ? NULL : session->directory.path, "password_sha256",
                  password, "placeholders", placeholders_to_json(session));

    if (!file)
        return FAIL(err, "cannot save the session: the path of its directory is not UTF-8");
    json_object_update_new(file, saved_settings(session));
    json_add_line(&text, file);
    return replace(path, buf_span(&text), 0600, err);
}

bool saved_write(const struct session *session, struct error *err)
{
    return write_with(file_replace, session, err);
}

/* Runs on the thread. Of the session it touches only `has_failed`, and what never changes. */
static void sync_or_forget(void *context)
{
    struct session *session = context;
    AUTO_FREE char *path = path_for(session->broker, session->id);
    struct error err;

    session->saving.has_failed = false;
    if (file_sync(path, &err))
        return;
    if (access(path, F_OK) == 0)
        log_line("session %s will not survive a restart: %s", session->id, err.text);
    session->saving.has_failed = !saved_remove(session, &err);
    if (session->saving.has_failed)
        log_line("%s", err.text);
}

static void answer_waiters(struct session *session)
{
    struct saving *saving = &session->saving;
    size_t left = 0;
    for (size_t i = 0; i < saving->waiter_count; i++) {
        struct saved_waiter waiter = saving->waiters[i];
        if (waiter.change <= saving->syncing)
            waiter.answer(session->broker, waiter.call, !saving->has_failed);
        else
            saving->waiters[left++] = waiter;
    }
    saving->waiter_count = left;
}

static void sync_here(struct session *session)
{
    session->saving.syncing = session->saving.written;
    sync_or_forget(session);
    answer_waiters(session);
}

/* One thread at a time serves a session, however many changes it makes meanwhile. */
static void sync_next(void *context)
{
    struct session *session = context;
    struct saving *saving = &session->saving;
    struct error err;

    saving->work = NULL;
    answer_waiters(session);
    if (saving->syncing == saving->written)
        return;
    saving->syncing = saving->written;
    saving->work = work_start(session->broker->loop, sync_or_forget, sync_next, session, &err);
    if (!saving->work)
        sync_here(session);
}

bool saved_write_soon(struct session *session, struct error *err)
{
    TRY(write_with(file_replace_unsynced, session, err));
    session->saving.written += session->broker->kept != NULL;
    if (!session->saving.work)
        sync_next(session);
    return true;
}

void saved_await(struct session *session, saved_answer_fn *answer, uint64_t call)
{
    struct saving *saving = &session->saving;
    if (saving->work && saving->waiter_count < SAVED_WAITERS_MAX)
        *APPEND(saving->waiters, saving->waiter_count) =
            (struct saved_waiter){answer, call, saving->written};
    else
        answer(session->broker, call, !saving->work && !saving->has_failed);
}

void saved_drop_waiters(struct session *session)
{
    mem_free(TAKE(session->saving.waiters));
    session->saving.waiter_count = 0;
}

void saved_finish(struct session *session)
{
    work_abandon(TAKE(session->saving.work));
    answer_waiters(session);
    if (session->saving.syncing != session->saving.written)
        sync_here(session);
    saved_drop_waiters(session);
}

bool saved_remove(const struct session *session, struct error *err)
{
    if (!session->broker->kept)
        return true;
    AUTO_FREE char *path = path_for(session->broker, session->id);
    if (unlink(path) < 0 && errno != ENOENT)
        return FAIL_ERRNO(err, "remove %s before Postern restarts; it cannot", path);

    /* Without this a power cut could bring the session back. */
    AUTO_FD int directory = open(session->broker->kept, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return (directory >= 0 && fsync(directory) == 0) ||
           FAIL_ERRNO(err, "cannot sync the removal of %s", path);
}

/* A key that is lost or of another type must not read as "no role" or "no scope". */
static bool is_well_formed(json_t *file)
{
    static const char *const optional[] = {"role",     "principal", "from",
                                           "mount_at", "listen",    "dir"};

    for (size_t i = 0; i < COUNT_OF(optional); i++) {
        const json_t *value = json_object_get(file, optional[i]);
        REQUIRE(json_is_string(value) || json_is_null(value));
    }
    const json_t *paused = json_object_get(file, "paused");
    REQUIRE(!paused || json_is_boolean(paused));
    return json_text(file, "agent") && json_is_array(json_object_get(file, "scopes")) &&
           json_is_array(json_object_get(file, "placeholders"));
}

static bool read_placeholder(struct session *session, json_t *saved)
{
    const char *id = json_text(saved, "id");
    const char *name = json_text(saved, "credential");
    struct digest digest;

    return id && name && digest_from_hex(&digest, json_text(saved, "sha256")) &&
           tokens_restore(&session->wallet, secret_cache_get(session->broker->keyring, name), id,
                          &digest);
}

static bool read_rights(struct session *session, json_t *file, struct error *err)
{
    int64_t expires_at;
    size_t i;
    json_t *item;

    if (!clock_parse(span_of(json_text(file, "created_at")), &session->created_at) ||
        !clock_parse(span_of(json_text(file, "expires_at")), &expires_at) ||
        !digest_from_hex(&session->password, json_text(file, "password_sha256")))
        return FAIL(err, "the file is damaged");
    session_set_expiry(session, expires_at);
    session->is_paused = json_is_true(json_object_get(file, "paused"));

    json_array_foreach (json_object_get(file, "scopes"), i, item) {
        struct rule_set *scope = scope_parse(item, err);
        TRY(scope && session_add_scope(session, scope, err));
    }
    json_array_foreach (json_object_get(file, "placeholders"), i, item) {
        if (!read_placeholder(session, item))
            return FAIL(err, "a placeholder in the file is damaged");
    }
    return true;
}

static bool reopen_directory(struct session *session, const char *dir, struct error *err)
{
    /* The saved path had no link in it, so one that is there now was planted. */
    AUTO_FREE char *found = dir ? realpath(dir, NULL) : NULL;
    bool has_moved = found && strcmp(found, dir) != 0;

    TRY(has_moved || session_open_directory(session, dir, err));
    if (has_moved || (dir && strcmp(session->directory.path, dir) != 0))
        return FAIL(err, "%s now leads through a symbolic link", dir);
    if (session_directory_is_taken(session))
        return FAIL(err, "another session is using %s", session->directory.path);
    return true;
}

static bool discard_expired(struct session *session, const char *dir, struct error *err)
{
    records_begin(session->broker->audit, "session_end", session);
    audit_text(session->broker->audit, "reason", "expired");
    audit_end(session->broker->audit);
    if ((!dir || access(dir, F_OK) == 0) && reopen_directory(session, dir, err))
        session_clear_directory(session);
    return saved_remove(session, err);
}

/* What it sent before the restart is not known, so all that it was granted is scrubbed. */
static void assume_all_used(struct session *session)
{
    struct secret_cache *keyring = session->broker->keyring;
    for (size_t i = 0; session->agent && i < session->agent->credential_count; i++)
        cached_secret_use(secret_cache_get(keyring, session->agent->credentials[i]->name),
                          &session->used);
}

static bool revive(struct broker *broker, json_t *file, struct error *err)
{
    struct session_terms terms = session_terms_of(file);
    const char *listen = json_text(file, "listen");
    AUTO_SESSION struct session *session = session_new(broker, &terms, err);

    TRY(session && read_rights(session, file, err));
    if (session->expires_at <= clock_wall())
        return discard_expired(session, json_text(file, "dir"), err);
    TRY(!listen || port_open(&session->port, listen, err));
    TRY(reopen_directory(session, json_text(file, "dir"), err));
    TRY(session_fill_directory(session, err));

    records_begin(broker->audit, "session_restore", session);
    audit_time(broker->audit, "expires_at", session->expires_at);
    audit_end(broker->audit);
    assume_all_used(session);
    sessions_add(TAKE(session));
    return true;
}

static bool restore(struct broker *broker, const char *id, struct error *err)
{
    AUTO_FREE char *path = path_for(broker, id);
    AUTO_BUF struct buf text = {0};
    TRY(file_read(path, FILE_SIZE_MAX, &text, err));

    json_auto_t *file = json_read(buf_span(&text), err);
    TRY(file);
    if (json_integer_value(json_object_get(file, "version")) != FORMAT_VERSION)
        return FAIL(err, "the file is from another version of Postern");
    if (!is_well_formed(file) || !span_equal(span_of(json_text(file, "id")), span_of(id)))
        return FAIL(err, "the file is damaged");
    return revive(broker, file, err);
}

bool sessions_restore(struct broker *broker, struct error *err)
{
    DIR *directory = opendir(broker->kept);
    if (!directory)
        return FAIL_ERRNO(err, "cannot read the sessions in %s", broker->kept);

    for (const struct dirent *entry; (entry = readdir(directory));) {
        struct span name = span_of(entry->d_name);
        AUTO_FREE char *id = span_dup(span_take(&name, SESSION_ID_LENGTH));
        struct error why;
        if (span_equal(name, SPAN(SUFFIX)) && !restore(broker, id, &why))
            log_line("session %s is not restored: %s; mend that and restart, or remove %s/%s", id,
                     why.text, broker->kept, entry->d_name);
    }
    closedir(directory);
    return true;
}
