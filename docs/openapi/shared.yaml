# What agent.yaml and admin.yaml both refer to. Keep the three files in one directory.
openapi: 3.1.0
info:
  title: What Postern's APIs share
  version: "1"

components:
  parameters:
    Id:
      name: id
      in: path
      required: true
      schema: {type: string}

  requestBodies:
    Narrowing:
      required: true
      content:
        application/json:
          schema:
            type: object
            additionalProperties: false
            required: [scope]
            properties:
              scope: {$ref: "#/components/schemas/Scope"}
          example: {scope: [GET api.billing.example]}

  responses:
    Done:
      description: Done.
    NotFound:
      description: There is no such thing, or there is no longer.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Error"
            properties: {error: {enum: [not_found]}}
    Conflict:
      description: The present state does not allow it.
      content:
        application/json:
          schema:
            $ref: "#/components/schemas/Error"
            properties: {error: {enum: [conflict]}}

  schemas:
    Error:
      type: object
      additionalProperties: false
      required: [error, message]
      properties:
        error:
          type: string
          enum: [bad_request, not_found, method_not_allowed, conflict, too_large, unavailable]
        message: {type: string}
    Refusal:
      description: Also the body of any proxied request that Postern refuses.
      type: object
      additionalProperties: false
      required: [error, message, hint, request_id]
      properties:
        error:
          type: string
          enum:
            - bad_request
            - not_allowed
            - denied
            - address_blocked
            - token_invalid
            - token_scope
            - foreign_credential
            - approval_denied
            - approval_timeout
            - content_blocked
            - session_paused
            - session_required
            - too_large
            - host_mismatch
            - rate_limited
            - upstream_failed
            - upstream_tls
            - secret_in_response
            - unavailable
            - login_expired
            - upstream_timeout
            - client_closed
        message: {type: string}
        hint: {type: string, description: What would help. It may be empty.}
        request_id:
          type: string
          description: Finds the audit records. It is empty if the broker did not see the request.
    Rules:
      type: array
      items: {type: string}
    Scope:
      description: >-
        Rules in the policy's syntax, of which a request must match one; `[]` allows nothing. To
        mint or narrow, they have at most 64 KiB in all.
      type: array
      maxItems: 256
      items: {type: string}
    Scopes:
      description: A request must pass each of them.
      type: array
      maxItems: 64
      items: {$ref: "#/components/schemas/Scope"}
    Grant:
      description: What the operator has added to a live session.
      type: object
      additionalProperties: false
      required: [id, kind, rules, created_at, expires_at]
      properties:
        id: {type: string}
        kind:
          description: "`allow` comes from `postern allow`, and `approval` from `approve --session`."
          type: string
          enum: [allow, approval]
        rules:
          $ref: "#/components/schemas/Rules"
          description: The rules that it adds. An approval also lists the `ask` rules that it answers.
        created_at: {$ref: "#/components/schemas/Time"}
        expires_at: {type: [string, "null"], format: date-time}
    Grants:
      description: Oldest first.
      type: array
      maxItems: 1024
      items: {$ref: "#/components/schemas/Grant"}
    Text:
      description: At most 4,096 bytes of UTF-8.
      type: string
      minLength: 1
      maxLength: 4096
    OptionalText:
      description: At most 4,096 bytes of UTF-8. Null is the same as leaving it out.
      type: [string, "null"]
      minLength: 1
      maxLength: 4096
    Seconds:
      type: number
      exclusiveMinimum: 0
    Time:
      type: string
      format: date-time
