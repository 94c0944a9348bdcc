openapi: 3.1.0
info:
  title: Postern's admin API
  version: "1"
  description: |
    The operator, or an orchestrator, makes and governs sessions. The API is served only on the
    Unix socket `STATE/instances/ID/admin.sock`, whose mode 0600 is all its authentication:

        curl --unix-socket STATE/instances/ID/admin.sock http://localhost/v1/instance

    A body is a JSON object of at most 256 KiB, with no repeated key. Any other path is a 404
    `not_found`, and any other method a 405 `method_not_allowed`.
servers:
  - url: http://localhost
    description: Over the Unix socket. No TCP port serves it.
security: []

paths:
  /healthz:
    get:
      operationId: getHealth
      summary: Whether the instance works
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The proxy is down or silent, or the audit log cannot be written.

  /readyz:
    get:
      operationId: getReadiness
      summary: Whether the instance takes new work
      responses:
        "200":
          description: It does.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Health"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It is unhealthy, starting or stopping, or its `--session` has ended.

  /metrics:
    get:
      operationId: getMetrics
      summary: Metrics
      responses:
        "200":
          description: In the text format of Prometheus.
          content:
            text/plain:
              schema: {type: string}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/instance:
    get:
      operationId: getInstance
      summary: What this instance is
      responses:
        "200":
          description: The instance.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Instance"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/reload:
    post:
      operationId: reload
      summary: Read the policy again
      responses:
        "200":
          description: The policy is in force, but the secrets of some credentials cannot be read.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [failing_credentials]
                properties:
                  failing_credentials: {$ref: "#/components/schemas/FailingCredentials"}
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400":
          $ref: "#/components/responses/BadRequest"
          description: The policy is bad, or a run's sandbox cannot follow it. Nothing changes.
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/console:
    get:
      operationId: getConsole
      summary: The link that logs in to the console
      responses:
        "200":
          description: The link, which is a secret.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Console"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404":
          $ref: "shared.yaml#/components/responses/NotFound"
          description: The console is off.
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/sessions:
    post:
      operationId: createSession
      summary: Start a session
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SessionTerms"}
            example: {agent: clerk, ttl: 600, principal: build-42}
      responses:
        "201":
          description: The session, with an environment that cannot be read again.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/NewSession"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: The port or directory is taken, `limits.sessions` is reached, or this is a run.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It cannot be recorded or saved, the store is locked, or `serve` is stopping.
    get:
      operationId: listSessions
      summary: The live sessions
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Session"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/sessions/{id}:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    get:
      operationId: getSession
      summary: One session
      responses:
        "200":
          description: The session.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
    delete:
      operationId: endSession
      summary: End a session, with its tokens and connections
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It has taken effect but is not saved, so a restart may undo it.

  /v1/sessions/{id}/renew:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: renewSession
      summary: Give a session a new lifetime, counted from now
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Renewal"}
            example: {ttl: 3600}
      responses:
        "200":
          description: The session.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Session"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written, or the session cannot be saved.

  /v1/sessions/{id}/narrow:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: narrowSession
      summary: Take from a session, for good, every request outside a scope
      requestBody: {$ref: "shared.yaml#/components/requestBodies/Narrowing"}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: The session has no room for another scope. `[]` is always taken.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It has taken effect but is not saved, so a restart may undo it.

  /v1/sessions/{id}/pause:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: pauseSession
      summary: Refuse a session's requests until it is resumed
      requestBody:
        content:
          application/json:
            schema:
              type: object
              additionalProperties: false
              properties:
                freeze:
                  type: boolean
                  description: >-
                    Also stop the processes of a run's sandbox. The session's `frozen` becomes true
                    once they have stopped.
            example: {freeze: false}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: "`freeze` was asked for, and the session is not a run's."
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It has taken effect but is not saved, so a restart may undo it.

  /v1/sessions/{id}/resume:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: resumeSession
      summary: Let a paused session go on
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written, or the session cannot be saved.

  /v1/sessions/{id}/grants:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: addGrant
      summary: Add allow rules to a live session
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/GrantTerms"}
            example: {rules: [GET docs.example.com], ttl: 600}
      responses:
        "201":
          description: The grant.
          content:
            application/json:
              schema: {$ref: "shared.yaml#/components/schemas/Grant"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: >-
            A deny rule, the role or a scope leaves nothing of a rule, a tunnel would bypass a check,
            or the session has no room for another grant.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written.

  /v1/sessions/{id}/grants/{grant}:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
      - {name: grant, in: path, required: true, schema: {type: string}}
    delete:
      operationId: withdrawGrant
      summary: Withdraw a grant, and end the open requests that need it
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It has taken effect but is not saved, so a restart may undo it.

  /v1/approvals:
    get:
      operationId: listApprovals
      summary: The requests that wait for approval
      responses:
        "200":
          description: Oldest first.
          content:
            application/json:
              schema:
                type: array
                items: {$ref: "#/components/schemas/Approval"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/approvals/{id}/approve:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: approve
      summary: Let a waiting request go
      requestBody:
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Consent"}
            example: {session: false}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written.

  /v1/approvals/{id}/reject:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    post:
      operationId: reject
      summary: Refuse a waiting request
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}

  /v1/tokens/{id}:
    parameters:
      - {$ref: "shared.yaml#/components/parameters/Id"}
    delete:
      operationId: revokeToken
      summary: Revoke any session's token or placeholder
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "404": {$ref: "shared.yaml#/components/responses/NotFound"}
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: It has taken effect but is not saved, so a restart may undo it.

  /v1/sandbox:
    post:
      operationId: recordSandbox
      summary: Record a sandbox's controls, as `postern run` does
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/SandboxRecord"}
            example: {backend: bwrap, requested: {network: true}, applied: {network: true}}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: This instance is not a run.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written.

  /v1/verify:
    post:
      operationId: recordVerification
      summary: Record what `postern verify` found
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/VerifyRecord"}
            example: {backend: bwrap, result: pass, layers: []}
      responses:
        "204": {$ref: "shared.yaml#/components/responses/Done"}
        "400": {$ref: "#/components/responses/BadRequest"}
        "409":
          $ref: "shared.yaml#/components/responses/Conflict"
          description: This instance is not a run.
        "413": {$ref: "#/components/responses/BodyTooLarge"}
        "503":
          $ref: "#/components/responses/Unavailable"
          description: The audit log cannot be written.

components:
  schemas:
    Health:
      type: object
      additionalProperties: false
      required: [status]
      properties:
        status: {const: ok}
        failing_credentials: {$ref: "#/components/schemas/FailingCredentials"}
    FailingCredentials:
      description: Those whose last read or renewal has failed. It is left out if there are none.
      type: array
      minItems: 1
      items:
        type: object
        additionalProperties: false
        required: [name, error]
        properties:
          name: {type: string}
          error: {type: string}
    Instance:
      type: object
      additionalProperties: false
      required: [id, mode, listen, version, config, started_at, sessions]
      properties:
        id: {type: string}
        mode: {type: string, enum: [serve, run]}
        listen: {type: [string, "null"], description: The shared port. A run has none.}
        version: {type: string}
        config: {type: [string, "null"], description: The policy file. A run may have none.}
        started_at: {$ref: "shared.yaml#/components/schemas/Time"}
        sessions: {type: integer, minimum: 0}
        unapplied:
          description: Changes in the policy that take a restart. It is left out if there are none.
          type: array
          items: {type: string}
    Console:
      type: object
      additionalProperties: false
      required: [instance, url]
      properties:
        instance: {type: string}
        url: {type: string}
    SessionTerms:
      type: object
      additionalProperties: false
      required: [agent]
      properties:
        agent: {$ref: "shared.yaml#/components/schemas/Text"}
        ttl: {$ref: "#/components/schemas/Lifetime"}
        scope: {$ref: "shared.yaml#/components/schemas/Scope"}
        role:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: A role of the policy, whose rules apply as well.
        principal:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: For whom the agent works. It goes into the audit records.
        listen:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: ADDRESS:PORT for a port of its own, with no password. Port 0 picks one.
        from:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: The range of addresses, beside loopback, that may use the session.
        dir:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: The absolute path of its directory, which is made if need be.
        mount_at:
          $ref: "shared.yaml#/components/schemas/OptionalText"
          description: Where the agent sees that directory. The paths in `env` start there.
    GrantTerms:
      type: object
      additionalProperties: false
      required: [rules]
      properties:
        rules:
          type: array
          minItems: 1
          maxItems: 256
          items: {type: string}
        ttl:
          $ref: "#/components/schemas/Lifetime"
          description: Seconds, and at most ten years. Without it the grant lasts for the session.
    Renewal:
      type: object
      additionalProperties: false
      properties:
        ttl: {$ref: "#/components/schemas/Lifetime"}
    Lifetime:
      description: Seconds. By default 8 hours, and at most ten years.
      type: number
      exclusiveMinimum: 0
      maximum: 315360000
    SessionFields:
      type: object
      required:
        [id, agent, role, principal, created_at, expires_at, scopes, listen, from, dir, mount_at,
         socket, paused, frozen, grants]
      properties:
        id: {type: string}
        agent: {type: string}
        role: {type: [string, "null"]}
        principal: {type: [string, "null"]}
        created_at: {$ref: "shared.yaml#/components/schemas/Time"}
        expires_at: {$ref: "shared.yaml#/components/schemas/Time"}
        scopes: {$ref: "shared.yaml#/components/schemas/Scopes"}
        listen: {type: [string, "null"]}
        from: {type: [string, "null"]}
        dir: {type: string, description: A path on this host.}
        mount_at: {type: [string, "null"]}
        socket: {type: string, description: A path on this host.}
        grants: {$ref: "shared.yaml#/components/schemas/Grants"}
        paused: {type: boolean}
        frozen: {type: boolean, description: The processes of its sandbox are stopped.}
        freeze_error: {type: string, description: Why the last freeze failed.}
        directory: {type: string, description: Where a run was started.}
        command: {type: array, items: {}, description: The words of a run's command.}
        capturing: {type: boolean, description: A run is opening listeners for new rules.}
        capture_error: {type: string, description: Why it could not open one the last time.}
    Session:
      allOf:
        - {$ref: "#/components/schemas/SessionFields"}
      unevaluatedProperties: false
    NewSession:
      allOf:
        - {$ref: "#/components/schemas/SessionFields"}
      unevaluatedProperties: false
      required: [env, files, placeholder_ids]
      properties:
        env:
          description: The agent's variables.
          type: object
          additionalProperties: {type: string}
        files:
          description: The text of files to write, by their paths under the agent's home.
          type: object
          additionalProperties: {type: string}
        placeholder_ids:
          description: Token ids, by credential.
          type: object
          additionalProperties: {type: string}
    Approval:
      type: object
      additionalProperties: false
      required:
        [id, request_id, created_at, expires_at, session, agent, role, principal, method, overrides,
         credentials, url, url_is_cut, rules, grants, body, body_is_text, body_state]
      properties:
        id: {type: string}
        request_id: {type: string}
        created_at: {$ref: "shared.yaml#/components/schemas/Time"}
        expires_at: {$ref: "shared.yaml#/components/schemas/Time"}
        session: {type: string}
        agent: {type: string}
        role: {type: [string, "null"]}
        principal: {type: [string, "null"]}
        method: {type: string}
        overrides:
          description: The methods that the request's overrides name.
          type: array
          items: {type: string}
        credentials:
          description: The credentials that it would carry.
          type: array
          items: {type: string}
        url: {type: string, description: "In ASCII, with the query."}
        url_is_cut: {type: boolean}
        rules:
          description: Each reason for asking.
          type: array
          items: {type: string}
        grants:
          description: For an unlisted request, the rule that an approval for the session adds.
          type: [string, "null"]
        body: {type: string, description: "Its start, with tokens masked and other bytes escaped."}
        body_is_text: {type: boolean}
        body_state: {type: string, enum: [whole, partial, absent, tunnel, upgrade]}
    Consent:
      type: object
      additionalProperties: false
      properties:
        session:
          description: >-
            Also the later requests of its session that match the same `ask` rules, or that go to
            the same unlisted host.
          type: boolean
    SandboxRecord:
      type: object
      additionalProperties: false
      required: [requested, applied]
      properties:
        requested: {type: object, description: It is recorded as it is.}
        applied: {type: object, description: It is recorded as it is.}
        backend: {$ref: "shared.yaml#/components/schemas/OptionalText"}
        directory: {$ref: "shared.yaml#/components/schemas/OptionalText"}
        command: {type: array, items: {}, description: Only its first word is recorded.}
        copy: {$ref: "shared.yaml#/components/schemas/OptionalText"}
    VerifyRecord:
      type: object
      additionalProperties: false
      required: [backend, result, layers]
      properties:
        backend: {$ref: "shared.yaml#/components/schemas/Text"}
        result: {$ref: "shared.yaml#/components/schemas/Text"}
        layers: {type: array, items: {}, description: It is recorded as it is.}

  responses:
    BadRequest:
      description: The body is not valid, or names what the policy lacks.
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Error"
            properties: {error: {enum: [bad_request]}}
    BodyTooLarge:
      description: The body is over 256 KiB.
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Error"
            properties: {error: {enum: [too_large]}}
    Unavailable:
      description: Postern cannot do it at present.
      content:
        application/json:
          schema:
            $ref: "shared.yaml#/components/schemas/Error"
            properties: {error: {enum: [unavailable]}}
