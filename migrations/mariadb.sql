-- Written by `make sql`; do not edit. Creates the store in a database that has none.

CREATE TABLE tempus_alembic_version (
    version_num VARCHAR(32) NOT NULL,
    CONSTRAINT tempus_alembic_version_pkc PRIMARY KEY (version_num)
);

-- Running upgrade  -> 0001

CREATE TABLE IF NOT EXISTS tempus_state (
    id INTEGER NOT NULL,
    store_id VARCHAR(32) NOT NULL,
    oldest_reader INTEGER NOT NULL,
    clock_offset DOUBLE NOT NULL DEFAULT '0',
    beat_seen_at DATETIME(6),
    reload_count INTEGER NOT NULL DEFAULT '0',
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_leader (
    id INTEGER NOT NULL,
    replica VARCHAR(32),
    until DATETIME(6),
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_jobs (
    name VARCHAR(200) NOT NULL,
    task VARCHAR(200) NOT NULL,
    call_json LONGTEXT NOT NULL,
    timing_json LONGTEXT NOT NULL,
    zone VARCHAR(64) NOT NULL,
    description LONGTEXT,
    project VARCHAR(200),
    has_links BOOL NOT NULL DEFAULT '0',
    in_code BOOL NOT NULL DEFAULT '0',
    source VARCHAR(200),
    origin VARCHAR(200),
    declared_fields LONGTEXT,
    declared_digest VARCHAR(32),
    paused BOOL NOT NULL DEFAULT '0',
    held_reason LONGTEXT,
    retired_reason LONGTEXT,
    problem LONGTEXT,
    anchor DATETIME(6) NOT NULL,
    next_run_at DATETIME(6),
    owed_since DATETIME(6),
    last_planned_at DATETIME(6),
    cadence INTEGER NOT NULL DEFAULT '0',
    run_count BIGINT NOT NULL DEFAULT '0',
    failures_in_row INTEGER NOT NULL DEFAULT '0',
    skips_in_row INTEGER NOT NULL DEFAULT '0',
    succeeded_count BIGINT NOT NULL DEFAULT '0',
    failed_count BIGINT NOT NULL DEFAULT '0',
    timeout_count BIGINT NOT NULL DEFAULT '0',
    lost_count BIGINT NOT NULL DEFAULT '0',
    skipped_count BIGINT NOT NULL DEFAULT '0',
    missed_count BIGINT NOT NULL DEFAULT '0',
    cancelled_count BIGINT NOT NULL DEFAULT '0',
    busy_seconds DOUBLE NOT NULL DEFAULT '0',
    last_success_at DATETIME(6),
    created_at DATETIME(6) NOT NULL,
    updated_at DATETIME(6) NOT NULL,
    PRIMARY KEY (name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_jobs_failures_in_row ON tempus_jobs (failures_in_row);

CREATE INDEX tempus_jobs_next_run_at_cadence ON tempus_jobs (next_run_at, cadence);

CREATE INDEX tempus_jobs_skips_in_row ON tempus_jobs (skips_in_row);

CREATE INDEX tempus_jobs_source ON tempus_jobs (source);

CREATE TABLE IF NOT EXISTS tempus_runs (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    id VARCHAR(200) NOT NULL,
    job VARCHAR(200),
    instant DATETIME(6),
    task VARCHAR(200) NOT NULL,
    call_json LONGTEXT NOT NULL,
    in_code BOOL NOT NULL DEFAULT '0',
    from_beat_schedule BOOL NOT NULL DEFAULT '0',
    state VARCHAR(16) NOT NULL,
    triggered_by VARCHAR(16) NOT NULL,
    parent_id VARCHAR(200),
    lock_key VARCHAR(200),
    lock_wanted VARCHAR(200),
    lock_held VARCHAR(200),
    task_lock VARCHAR(200),
    waited BOOL NOT NULL DEFAULT '0',
    is_awaited BOOL NOT NULL DEFAULT '0',
    created_at DATETIME(6) NOT NULL,
    planned_at DATETIME(6) NOT NULL,
    missed_until DATETIME(6),
    due_at DATETIME(6) NOT NULL,
    wake_at DATETIME(6),
    expires_at DATETIME(6),
    sender VARCHAR(32),
    queue VARCHAR(200),
    priority INTEGER,
    sent_at DATETIME(6),
    resends INTEGER NOT NULL DEFAULT '0',
    attempt INTEGER NOT NULL,
    redeliveries INTEGER NOT NULL DEFAULT '0',
    claim VARCHAR(32),
    worker_id VARCHAR(32),
    worker VARCHAR(200),
    task_retry_json LONGTEXT,
    acks_late BOOL NOT NULL DEFAULT '0',
    overdue_at DATETIME(6),
    cancel_reason LONGTEXT,
    started_at DATETIME(6),
    finished_at DATETIME(6),
    dead_at DATETIME(6),
    reason LONGTEXT,
    error LONGTEXT,
    result_json LONGTEXT,
    result_is_cut BOOL NOT NULL DEFAULT '0',
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_runs_dead_at ON tempus_runs (dead_at);

CREATE UNIQUE INDEX tempus_runs_id ON tempus_runs (id);

CREATE UNIQUE INDEX tempus_runs_job_instant ON tempus_runs (job, instant);

CREATE INDEX tempus_runs_job_seq ON tempus_runs (job, seq);

CREATE UNIQUE INDEX tempus_runs_lock_held ON tempus_runs (lock_held);

CREATE INDEX tempus_runs_lock_wanted ON tempus_runs (lock_wanted);

CREATE INDEX tempus_runs_parent_id ON tempus_runs (parent_id);

CREATE INDEX tempus_runs_state_expires_at ON tempus_runs (state, expires_at);

CREATE INDEX tempus_runs_state_seq ON tempus_runs (state, seq);

CREATE UNIQUE INDEX tempus_runs_task_lock ON tempus_runs (task_lock);

CREATE INDEX tempus_runs_wake_at ON tempus_runs (wake_at);

CREATE TABLE IF NOT EXISTS tempus_attempts (
    run_id VARCHAR(200) NOT NULL,
    number INTEGER NOT NULL,
    claim VARCHAR(32),
    state VARCHAR(16) NOT NULL,
    worker VARCHAR(200),
    started_at DATETIME(6),
    finished_at DATETIME(6),
    error LONGTEXT,
    traceback LONGTEXT,
    reason LONGTEXT,
    PRIMARY KEY (run_id, number)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_submit_keys (
    name VARCHAR(200) NOT NULL,
    run_id VARCHAR(200) NOT NULL,
    PRIMARY KEY (name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_submit_keys_run_id ON tempus_submit_keys (run_id);

CREATE TABLE IF NOT EXISTS tempus_replicas (
    id VARCHAR(32) NOT NULL,
    name VARCHAR(200) NOT NULL,
    app VARCHAR(200) NOT NULL,
    started_at DATETIME(6) NOT NULL,
    seen_at DATETIME(6) NOT NULL,
    serving_since DATETIME(6),
    clock_drift DOUBLE NOT NULL DEFAULT '0',
    declared_json LONGTEXT NOT NULL,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_workers (
    id VARCHAR(32) NOT NULL,
    name VARCHAR(200) NOT NULL,
    started_at DATETIME(6) NOT NULL,
    seen_at DATETIME(6) NOT NULL,
    alive_until DATETIME(6) NOT NULL,
    stopped BOOL NOT NULL DEFAULT '0',
    is_kept BOOL NOT NULL DEFAULT '0',
    report_json LONGTEXT NOT NULL,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_queues (
    name VARCHAR(200) NOT NULL,
    tempus_seen_at DATETIME(6),
    foreign_seen_at DATETIME(6),
    unserved_since DATETIME(6),
    PRIMARY KEY (name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_alerts (
    kind VARCHAR(32) NOT NULL,
    subject VARCHAR(200) NOT NULL,
    message LONGTEXT NOT NULL,
    raised_at DATETIME(6) NOT NULL,
    raised_by VARCHAR(32) NOT NULL,
    PRIMARY KEY (kind, subject)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_actions (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    at DATETIME(6) NOT NULL,
    actor VARCHAR(200) NOT NULL,
    action VARCHAR(32) NOT NULL,
    job VARCHAR(200),
    run_id VARCHAR(200),
    detail LONGTEXT,
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_actions_at ON tempus_actions (at);

CREATE INDEX tempus_actions_job_seq ON tempus_actions (job, seq);

CREATE INDEX tempus_actions_run_id ON tempus_actions (run_id);

CREATE TABLE IF NOT EXISTS tempus_projects (
    name VARCHAR(200) NOT NULL,
    settings_json LONGTEXT NOT NULL,
    PRIMARY KEY (name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_members (
    person VARCHAR(200) NOT NULL,
    project VARCHAR(200) NOT NULL,
    role VARCHAR(16) NOT NULL,
    sees_data BOOL NOT NULL DEFAULT '0',
    PRIMARY KEY (person, project)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_members_project ON tempus_members (project);

CREATE TABLE IF NOT EXISTS tempus_api_keys (
    id VARCHAR(32) NOT NULL,
    project VARCHAR(200),
    digest VARCHAR(64) NOT NULL,
    created_at DATETIME(6) NOT NULL,
    created_by VARCHAR(200) NOT NULL,
    expires_at DATETIME(6),
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

DELETE FROM tempus_state;

INSERT INTO tempus_state (id, store_id, oldest_reader) VALUES (1, left(md5(uuid()), 16), 1);

DELETE FROM tempus_leader;

INSERT INTO tempus_leader (id) VALUES (1);

INSERT INTO tempus_alembic_version (version_num) VALUES ('0001');

-- Running upgrade 0001 -> 0002

ALTER TABLE tempus_state ADD COLUMN pruned_before DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN held_by VARCHAR(16);

ALTER TABLE tempus_jobs ADD COLUMN held_for LONGTEXT;

ALTER TABLE tempus_jobs ADD COLUMN held_by_run VARCHAR(200);

ALTER TABLE tempus_jobs ADD COLUMN has_runs_until DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN one_shots_done LONGTEXT;

ALTER TABLE tempus_jobs ADD COLUMN held_until DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN calendar_position LONGTEXT;

ALTER TABLE tempus_jobs ADD COLUMN deadline_of DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN deadline_at DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN missed_instant DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN missed_deadline DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN alert_after_failures INTEGER;

ALTER TABLE tempus_jobs ADD COLUMN version_salt VARCHAR(36);

CREATE INDEX tempus_jobs_in_code ON tempus_jobs (in_code);

CREATE INDEX tempus_jobs_held_until ON tempus_jobs (held_until);

CREATE INDEX tempus_jobs_deadline_at ON tempus_jobs (deadline_at);

CREATE INDEX tempus_jobs_missed_instant ON tempus_jobs (missed_instant);

CREATE INDEX tempus_jobs_owed_since ON tempus_jobs (owed_since);

CREATE INDEX tempus_jobs_last_planned_at ON tempus_jobs (last_planned_at);

ALTER TABLE tempus_runs ADD COLUMN sealed_at DATETIME(6);

ALTER TABLE tempus_runs ADD COLUMN always_sealed BOOL NOT NULL DEFAULT '0';

ALTER TABLE tempus_runs ADD COLUMN plain_attempt INTEGER;

ALTER TABLE tempus_runs ADD COLUMN earlier_senders LONGTEXT;

ALTER TABLE tempus_runs ADD COLUMN vanished INTEGER NOT NULL DEFAULT '0';

ALTER TABLE tempus_runs ADD COLUMN message_json LONGTEXT;

ALTER TABLE tempus_runs ADD COLUMN has_links BOOL;

ALTER TABLE tempus_runs ADD COLUMN is_postponed BOOL NOT NULL DEFAULT '0';

ALTER TABLE tempus_runs ADD COLUMN handled_as VARCHAR(16);

ALTER TABLE tempus_runs ADD COLUMN error_type VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN error_place VARCHAR(200);

ALTER TABLE tempus_actions ADD COLUMN runs INTEGER;

ALTER TABLE tempus_runs ADD CONSTRAINT tempus_runs_state_agrees CHECK ((state IN ('pending', 'queued') AND finished_at IS NULL) OR (state = 'running' AND started_at IS NOT NULL AND finished_at IS NULL) OR (state IN ('sent', 'succeeded', 'failed', 'timeout', 'lost', 'skipped', 'missed', 'cancelled') AND finished_at IS NOT NULL));

ALTER TABLE tempus_runs ADD COLUMN limits_json LONGTEXT;

CREATE TABLE IF NOT EXISTS tempus_limits (
    name VARCHAR(200) NOT NULL,
    declared_json LONGTEXT NOT NULL,
    set_json LONGTEXT,
    per_json LONGTEXT,
    is_declared BOOL NOT NULL DEFAULT '0',
    changed_at DATETIME(6) NOT NULL,
    PRIMARY KEY (name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_limit_declarations (
    owner VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    terms VARCHAR(200) NOT NULL,
    per_json LONGTEXT NOT NULL,
    PRIMARY KEY (owner, limit_name)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_declarations_limit_name_terms ON tempus_limit_declarations (limit_name, terms);

CREATE TABLE IF NOT EXISTS tempus_limited_tasks (
    task VARCHAR(200) NOT NULL,
    limits_json LONGTEXT NOT NULL,
    parameters_json LONGTEXT,
    seen_at DATETIME(6) NOT NULL,
    PRIMARY KEY (task)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_limit_locks (
    number INTEGER NOT NULL,
    PRIMARY KEY (number)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_limit_slots (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    run_seq BIGINT NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    limit_key VARCHAR(200) NOT NULL,
    phase VARCHAR(16) NOT NULL,
    route VARCHAR(32) NOT NULL,
    at DATETIME(6) NOT NULL,
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_slots_run_seq ON tempus_limit_slots (run_seq);

CREATE INDEX tempus_limit_slots_limit_key ON tempus_limit_slots (limit_key);

CREATE INDEX tempus_limit_slots_phase_seq ON tempus_limit_slots (phase, seq);

CREATE TABLE IF NOT EXISTS tempus_limit_starts (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    limit_key VARCHAR(200) NOT NULL,
    at DATETIME(6) NOT NULL,
    until DATETIME(6) NOT NULL,
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_starts_limit_key_at ON tempus_limit_starts (limit_key, at);

CREATE INDEX tempus_limit_starts_until ON tempus_limit_starts (until);

CREATE TABLE IF NOT EXISTS tempus_limit_lines (
    id VARCHAR(32) NOT NULL,
    kind VARCHAR(32) NOT NULL,
    route VARCHAR(32) NOT NULL,
    limits_json LONGTEXT NOT NULL,
    blocked_by VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    oldest BIGINT NOT NULL,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_lines_blocked_by_oldest ON tempus_limit_lines (blocked_by, oldest);

CREATE TABLE IF NOT EXISTS tempus_limit_waits (
    run_seq BIGINT NOT NULL,
    line VARCHAR(32) NOT NULL,
    PRIMARY KEY (run_seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_waits_line_run_seq ON tempus_limit_waits (line, run_seq);

CREATE TABLE IF NOT EXISTS tempus_limit_timers (
    limit_key VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    at DATETIME(6) NOT NULL,
    set_at DATETIME(6) NOT NULL,
    PRIMARY KEY (limit_key)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_limit_timers_at ON tempus_limit_timers (at);

ALTER TABLE tempus_runs ADD COLUMN trace_json LONGTEXT;

CREATE TABLE IF NOT EXISTS tempus_outputs (
    run_id VARCHAR(200) NOT NULL,
    attempt INTEGER NOT NULL,
    version BIGINT NOT NULL DEFAULT '0',
    progress_json LONGTEXT,
    log LONGTEXT,
    line_count BIGINT NOT NULL DEFAULT '0',
    PRIMARY KEY (run_id, attempt)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE TABLE IF NOT EXISTS tempus_histograms (
    name VARCHAR(16) NOT NULL,
    task VARCHAR(200) NOT NULL,
    up_to_ms BIGINT NOT NULL,
    attempts BIGINT NOT NULL DEFAULT '0',
    seconds DOUBLE NOT NULL DEFAULT '0',
    created_at DATETIME(6) NOT NULL,
    PRIMARY KEY (name, task, up_to_ms)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

ALTER TABLE tempus_jobs ADD COLUMN runs_written_back BIGINT;

ALTER TABLE tempus_replicas ADD COLUMN row_problems_json LONGTEXT;

ALTER TABLE tempus_state ADD COLUMN left_periodic_tasks_at DATETIME(6);

UPDATE tempus_state SET left_periodic_tasks_at=coalesce((SELECT max(tempus_jobs.created_at) AS max_1
FROM tempus_jobs), tempus_state.beat_seen_at);

ALTER TABLE tempus_runs ADD COLUMN submit_key VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN prune_at DATETIME(6);

CREATE INDEX tempus_runs_prune_at ON tempus_runs (prune_at);

CREATE INDEX tempus_runs_submit_key_seq ON tempus_runs (submit_key, seq);

ALTER TABLE tempus_submit_keys ADD COLUMN waiting_since DATETIME(6);

ALTER TABLE tempus_jobs ADD COLUMN tags LONGTEXT;

CREATE TABLE IF NOT EXISTS tempus_job_tags (
    tag VARCHAR(200) NOT NULL,
    job VARCHAR(200) NOT NULL,
    PRIMARY KEY (tag, job)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_job_tags_job ON tempus_job_tags (job);

ALTER TABLE tempus_workers ADD COLUMN can_unseal BOOL NOT NULL DEFAULT '0';

ALTER TABLE tempus_queues ADD COLUMN unsealer_seen_at DATETIME(6);

ALTER TABLE tempus_queues ADD COLUMN untracked_at DATETIME(6);

ALTER TABLE tempus_state ADD COLUMN app VARCHAR(200);

ALTER TABLE tempus_state ADD COLUMN standing_by LONGTEXT;

ALTER TABLE tempus_state ADD COLUMN standing_by_at DATETIME(6);

ALTER TABLE tempus_replicas ADD COLUMN refused_json LONGTEXT;

ALTER TABLE tempus_replicas ADD COLUMN broker_error LONGTEXT;

CREATE TABLE IF NOT EXISTS tempus_notifications (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    channel VARCHAR(16) NOT NULL,
    subject VARCHAR(200) NOT NULL,
    body_json LONGTEXT,
    created_at DATETIME(6) NOT NULL,
    due_at DATETIME(6) NOT NULL,
    tries INTEGER NOT NULL DEFAULT '0',
    steps_done INTEGER NOT NULL DEFAULT '0',
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_notifications_channel_seq ON tempus_notifications (channel, seq);

CREATE INDEX tempus_notifications_subject ON tempus_notifications (subject);

CREATE TABLE IF NOT EXISTS tempus_commits (
    id VARCHAR(32) NOT NULL,
    at DATETIME(6) NOT NULL,
    was_made BOOL NOT NULL DEFAULT '0',
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_commits_at ON tempus_commits (at);

ALTER TABLE tempus_runs ADD COLUMN workflow_id VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN workflow_job VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN result_use VARCHAR(8);

ALTER TABLE tempus_runs ADD COLUMN has_steps BOOL NOT NULL DEFAULT '0';

ALTER TABLE tempus_runs ADD COLUMN awaits_steps BOOL NOT NULL DEFAULT '0';

CREATE INDEX tempus_runs_workflow_id_seq ON tempus_runs (workflow_id, seq);

CREATE TABLE IF NOT EXISTS tempus_canvases (
    seq BIGINT NOT NULL AUTO_INCREMENT,
    run_id VARCHAR(200) NOT NULL,
    workflow_id VARCHAR(200) NOT NULL,
    todo_in VARCHAR(200),
    built INTEGER,
    swept INTEGER,
    result_use VARCHAR(8),
    resumes VARCHAR(200),
    is_large BOOL NOT NULL DEFAULT '0',
    is_counted BOOL NOT NULL DEFAULT '0',
    awaits_its_turn BOOL NOT NULL DEFAULT '0',
    is_over BOOL NOT NULL DEFAULT '0',
    stop_reason LONGTEXT,
    damage LONGTEXT,
    trace_json LONGTEXT,
    failed_run VARCHAR(200),
    job VARCHAR(200),
    planned_at DATETIME(6),
    size INTEGER,
    open_since DATETIME(6),
    wake_at DATETIME(6),
    timeout DOUBLE,
    timeout_at DATETIME(6),
    has_started BOOL NOT NULL DEFAULT '0',
    has_timed_out BOOL NOT NULL DEFAULT '0',
    defaults_json LONGTEXT,
    corrections_json LONGTEXT,
    exception_json LONGTEXT,
    outline_json LONGTEXT,
    PRIMARY KEY (seq)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE UNIQUE INDEX tempus_canvases_run_id ON tempus_canvases (run_id);

CREATE INDEX tempus_canvases_workflow_id ON tempus_canvases (workflow_id);

CREATE INDEX tempus_canvases_todo_in ON tempus_canvases (todo_in);

CREATE INDEX tempus_canvases_open_since ON tempus_canvases (open_since);

CREATE INDEX tempus_canvases_wake_at ON tempus_canvases (wake_at);

CREATE TABLE IF NOT EXISTS tempus_steps (
    id BIGINT NOT NULL,
    kind VARCHAR(8) NOT NULL,
    run_id VARCHAR(200),
    waits_at BIGINT,
    target BIGINT NOT NULL,
    takes_result BOOL NOT NULL DEFAULT '0',
    is_fed BOOL NOT NULL DEFAULT '0',
    is_counted BOOL NOT NULL DEFAULT '0',
    cause BIGINT,
    is_failure BOOL NOT NULL DEFAULT '0',
    is_cut BOOL NOT NULL DEFAULT '0',
    value_json LONGTEXT,
    exception_json LONGTEXT,
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_steps_run_id ON tempus_steps (run_id);

CREATE INDEX tempus_steps_waits_at_id ON tempus_steps (waits_at, id);

CREATE INDEX tempus_steps_target ON tempus_steps (target);

CREATE TABLE IF NOT EXISTS tempus_joins (
    id BIGINT NOT NULL,
    waiting INTEGER NOT NULL,
    is_list BOOL NOT NULL DEFAULT '0',
    size BIGINT NOT NULL DEFAULT '0',
    cause BIGINT,
    is_failure BOOL NOT NULL DEFAULT '0',
    due_in VARCHAR(200),
    PRIMARY KEY (id)
)ENGINE=InnoDB CHARSET=utf8mb4 COLLATE utf8mb4_bin;

CREATE INDEX tempus_joins_due_in ON tempus_joins (due_in);

UPDATE tempus_alembic_version SET version_num='0002' WHERE tempus_alembic_version.version_num = '0001';
