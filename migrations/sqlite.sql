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
    clock_offset DOUBLE DEFAULT '0' NOT NULL,
    beat_seen_at DATETIME,
    reload_count INTEGER DEFAULT '0' NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE IF NOT EXISTS tempus_leader (
    id INTEGER NOT NULL,
    replica VARCHAR(32),
    until DATETIME,
    PRIMARY KEY (id)
);

CREATE TABLE IF NOT EXISTS tempus_jobs (
    name VARCHAR(200) NOT NULL,
    task VARCHAR(200) NOT NULL,
    call_json TEXT NOT NULL,
    timing_json TEXT NOT NULL,
    zone VARCHAR(64) NOT NULL,
    description TEXT,
    project VARCHAR(200),
    has_links BOOLEAN DEFAULT '0' NOT NULL,
    in_code BOOLEAN DEFAULT '0' NOT NULL,
    source VARCHAR(200),
    origin VARCHAR(200),
    declared_fields TEXT,
    declared_digest VARCHAR(32),
    paused BOOLEAN DEFAULT '0' NOT NULL,
    held_reason TEXT,
    retired_reason TEXT,
    problem TEXT,
    anchor DATETIME NOT NULL,
    next_run_at DATETIME,
    owed_since DATETIME,
    last_planned_at DATETIME,
    cadence INTEGER DEFAULT '0' NOT NULL,
    run_count BIGINT DEFAULT '0' NOT NULL,
    failures_in_row INTEGER DEFAULT '0' NOT NULL,
    skips_in_row INTEGER DEFAULT '0' NOT NULL,
    succeeded_count BIGINT DEFAULT '0' NOT NULL,
    failed_count BIGINT DEFAULT '0' NOT NULL,
    timeout_count BIGINT DEFAULT '0' NOT NULL,
    lost_count BIGINT DEFAULT '0' NOT NULL,
    skipped_count BIGINT DEFAULT '0' NOT NULL,
    missed_count BIGINT DEFAULT '0' NOT NULL,
    cancelled_count BIGINT DEFAULT '0' NOT NULL,
    busy_seconds DOUBLE DEFAULT '0' NOT NULL,
    last_success_at DATETIME,
    created_at DATETIME NOT NULL,
    updated_at DATETIME NOT NULL,
    PRIMARY KEY (name)
);

CREATE INDEX tempus_jobs_failures_in_row ON tempus_jobs (failures_in_row) WHERE failures_in_row > 0;

CREATE INDEX tempus_jobs_next_run_at_cadence ON tempus_jobs (next_run_at, cadence) WHERE next_run_at IS NOT NULL;

CREATE INDEX tempus_jobs_skips_in_row ON tempus_jobs (skips_in_row) WHERE skips_in_row > 0;

CREATE INDEX tempus_jobs_source ON tempus_jobs (source) WHERE source IS NOT NULL;

CREATE TABLE IF NOT EXISTS tempus_runs (
    seq INTEGER NOT NULL,
    id VARCHAR(200) NOT NULL,
    job VARCHAR(200),
    instant DATETIME,
    task VARCHAR(200) NOT NULL,
    call_json TEXT NOT NULL,
    in_code BOOLEAN DEFAULT '0' NOT NULL,
    from_beat_schedule BOOLEAN DEFAULT '0' NOT NULL,
    state VARCHAR(16) NOT NULL,
    triggered_by VARCHAR(16) NOT NULL,
    parent_id VARCHAR(200),
    lock_key VARCHAR(200),
    lock_wanted VARCHAR(200),
    lock_held VARCHAR(200),
    task_lock VARCHAR(200),
    waited BOOLEAN DEFAULT '0' NOT NULL,
    is_awaited BOOLEAN DEFAULT '0' NOT NULL,
    created_at DATETIME NOT NULL,
    planned_at DATETIME NOT NULL,
    missed_until DATETIME,
    due_at DATETIME NOT NULL,
    wake_at DATETIME,
    expires_at DATETIME,
    sender VARCHAR(32),
    queue VARCHAR(200),
    priority INTEGER,
    sent_at DATETIME,
    resends INTEGER DEFAULT '0' NOT NULL,
    attempt INTEGER NOT NULL,
    redeliveries INTEGER DEFAULT '0' NOT NULL,
    claim VARCHAR(32),
    worker_id VARCHAR(32),
    worker VARCHAR(200),
    task_retry_json TEXT,
    acks_late BOOLEAN DEFAULT '0' NOT NULL,
    overdue_at DATETIME,
    cancel_reason TEXT,
    started_at DATETIME,
    finished_at DATETIME,
    dead_at DATETIME,
    reason TEXT,
    error TEXT,
    result_json TEXT,
    result_is_cut BOOLEAN DEFAULT '0' NOT NULL,
    PRIMARY KEY (seq)
);

CREATE INDEX tempus_runs_dead_at ON tempus_runs (dead_at) WHERE dead_at IS NOT NULL;

CREATE UNIQUE INDEX tempus_runs_id ON tempus_runs (id);

CREATE UNIQUE INDEX tempus_runs_job_instant ON tempus_runs (job, instant);

CREATE INDEX tempus_runs_job_seq ON tempus_runs (job, seq);

CREATE UNIQUE INDEX tempus_runs_lock_held ON tempus_runs (lock_held) WHERE lock_held IS NOT NULL;

CREATE INDEX tempus_runs_lock_wanted ON tempus_runs (lock_wanted) WHERE lock_wanted IS NOT NULL;

CREATE INDEX tempus_runs_parent_id ON tempus_runs (parent_id) WHERE parent_id IS NOT NULL;

CREATE INDEX tempus_runs_state_expires_at ON tempus_runs (state, expires_at) WHERE expires_at IS NOT NULL;

CREATE INDEX tempus_runs_state_seq ON tempus_runs (state, seq);

CREATE UNIQUE INDEX tempus_runs_task_lock ON tempus_runs (task_lock) WHERE task_lock IS NOT NULL;

CREATE INDEX tempus_runs_wake_at ON tempus_runs (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS tempus_attempts (
    run_id VARCHAR(200) NOT NULL,
    number INTEGER NOT NULL,
    claim VARCHAR(32),
    state VARCHAR(16) NOT NULL,
    worker VARCHAR(200),
    started_at DATETIME,
    finished_at DATETIME,
    error TEXT,
    traceback TEXT,
    reason TEXT,
    PRIMARY KEY (run_id, number)
);

CREATE TABLE IF NOT EXISTS tempus_submit_keys (
    name VARCHAR(200) NOT NULL,
    run_id VARCHAR(200) NOT NULL,
    PRIMARY KEY (name)
);

CREATE INDEX tempus_submit_keys_run_id ON tempus_submit_keys (run_id);

CREATE TABLE IF NOT EXISTS tempus_replicas (
    id VARCHAR(32) NOT NULL,
    name VARCHAR(200) NOT NULL,
    app VARCHAR(200) NOT NULL,
    started_at DATETIME NOT NULL,
    seen_at DATETIME NOT NULL,
    serving_since DATETIME,
    clock_drift DOUBLE DEFAULT '0' NOT NULL,
    declared_json TEXT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE IF NOT EXISTS tempus_workers (
    id VARCHAR(32) NOT NULL,
    name VARCHAR(200) NOT NULL,
    started_at DATETIME NOT NULL,
    seen_at DATETIME NOT NULL,
    alive_until DATETIME NOT NULL,
    stopped BOOLEAN DEFAULT '0' NOT NULL,
    is_kept BOOLEAN DEFAULT '0' NOT NULL,
    report_json TEXT NOT NULL,
    PRIMARY KEY (id)
);

CREATE TABLE IF NOT EXISTS tempus_queues (
    name VARCHAR(200) NOT NULL,
    tempus_seen_at DATETIME,
    foreign_seen_at DATETIME,
    unserved_since DATETIME,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS tempus_alerts (
    kind VARCHAR(32) NOT NULL,
    subject VARCHAR(200) NOT NULL,
    message TEXT NOT NULL,
    raised_at DATETIME NOT NULL,
    raised_by VARCHAR(32) NOT NULL,
    PRIMARY KEY (kind, subject)
);

CREATE TABLE IF NOT EXISTS tempus_actions (
    seq INTEGER NOT NULL,
    at DATETIME NOT NULL,
    actor VARCHAR(200) NOT NULL,
    action VARCHAR(32) NOT NULL,
    job VARCHAR(200),
    run_id VARCHAR(200),
    detail TEXT,
    PRIMARY KEY (seq)
);

CREATE INDEX tempus_actions_at ON tempus_actions (at);

CREATE INDEX tempus_actions_job_seq ON tempus_actions (job, seq);

CREATE INDEX tempus_actions_run_id ON tempus_actions (run_id) WHERE run_id IS NOT NULL;

CREATE TABLE IF NOT EXISTS tempus_projects (
    name VARCHAR(200) NOT NULL,
    settings_json TEXT NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS tempus_members (
    person VARCHAR(200) NOT NULL,
    project VARCHAR(200) NOT NULL,
    role VARCHAR(16) NOT NULL,
    sees_data BOOLEAN DEFAULT '0' NOT NULL,
    PRIMARY KEY (person, project)
);

CREATE INDEX tempus_members_project ON tempus_members (project);

CREATE TABLE IF NOT EXISTS tempus_api_keys (
    id VARCHAR(32) NOT NULL,
    project VARCHAR(200),
    digest VARCHAR(64) NOT NULL,
    created_at DATETIME NOT NULL,
    created_by VARCHAR(200) NOT NULL,
    expires_at DATETIME,
    PRIMARY KEY (id)
);

DELETE FROM tempus_state;

INSERT INTO tempus_state (id, store_id, oldest_reader) VALUES (1, lower(hex(randomblob(8))), 1);

DELETE FROM tempus_leader;

INSERT INTO tempus_leader (id) VALUES (1);

INSERT INTO tempus_alembic_version (version_num) VALUES ('0001');

-- Running upgrade 0001 -> 0002

ALTER TABLE tempus_state ADD COLUMN pruned_before DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN held_by VARCHAR(16);

ALTER TABLE tempus_jobs ADD COLUMN held_for TEXT;

ALTER TABLE tempus_jobs ADD COLUMN held_by_run VARCHAR(200);

ALTER TABLE tempus_jobs ADD COLUMN has_runs_until DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN one_shots_done TEXT;

ALTER TABLE tempus_jobs ADD COLUMN held_until DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN calendar_position TEXT;

ALTER TABLE tempus_jobs ADD COLUMN deadline_of DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN deadline_at DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN missed_instant DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN missed_deadline DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN alert_after_failures INTEGER;

ALTER TABLE tempus_jobs ADD COLUMN version_salt VARCHAR(36);

CREATE INDEX tempus_jobs_in_code ON tempus_jobs (in_code) WHERE in_code = true;

CREATE INDEX tempus_jobs_held_until ON tempus_jobs (held_until) WHERE held_until IS NOT NULL;

CREATE INDEX tempus_jobs_deadline_at ON tempus_jobs (deadline_at) WHERE deadline_at IS NOT NULL;

CREATE INDEX tempus_jobs_missed_instant ON tempus_jobs (missed_instant) WHERE missed_instant IS NOT NULL;

CREATE INDEX tempus_jobs_owed_since ON tempus_jobs (owed_since) WHERE owed_since IS NOT NULL;

CREATE INDEX tempus_jobs_last_planned_at ON tempus_jobs (last_planned_at) WHERE last_planned_at IS NOT NULL;

ALTER TABLE tempus_runs ADD COLUMN sealed_at DATETIME;

ALTER TABLE tempus_runs ADD COLUMN always_sealed BOOLEAN DEFAULT '0' NOT NULL;

ALTER TABLE tempus_runs ADD COLUMN plain_attempt INTEGER;

ALTER TABLE tempus_runs ADD COLUMN earlier_senders TEXT;

ALTER TABLE tempus_runs ADD COLUMN vanished INTEGER DEFAULT '0' NOT NULL;

ALTER TABLE tempus_runs ADD COLUMN message_json TEXT;

ALTER TABLE tempus_runs ADD COLUMN has_links BOOLEAN;

ALTER TABLE tempus_runs ADD COLUMN is_postponed BOOLEAN DEFAULT '0' NOT NULL;

ALTER TABLE tempus_runs ADD COLUMN handled_as VARCHAR(16);

ALTER TABLE tempus_runs ADD COLUMN error_type VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN error_place VARCHAR(200);

ALTER TABLE tempus_actions ADD COLUMN runs INTEGER;

CREATE TRIGGER "tempus_runs_state_agrees_insert" BEFORE INSERT ON "tempus_runs" WHEN NOT ((NEW.state IN ('pending', 'queued') AND NEW.finished_at IS NULL) OR (NEW.state = 'running' AND NEW.started_at IS NOT NULL AND NEW.finished_at IS NULL) OR (NEW.state IN ('sent', 'succeeded', 'failed', 'timeout', 'lost', 'skipped', 'missed', 'cancelled') AND NEW.finished_at IS NOT NULL)) BEGIN SELECT RAISE(ABORT, 'constraint failed: tempus_runs_state_agrees'); END;

CREATE TRIGGER "tempus_runs_state_agrees_update" BEFORE UPDATE OF state, started_at, finished_at ON "tempus_runs" WHEN NOT ((NEW.state IN ('pending', 'queued') AND NEW.finished_at IS NULL) OR (NEW.state = 'running' AND NEW.started_at IS NOT NULL AND NEW.finished_at IS NULL) OR (NEW.state IN ('sent', 'succeeded', 'failed', 'timeout', 'lost', 'skipped', 'missed', 'cancelled') AND NEW.finished_at IS NOT NULL)) BEGIN SELECT RAISE(ABORT, 'constraint failed: tempus_runs_state_agrees'); END;

ALTER TABLE tempus_runs ADD COLUMN limits_json TEXT;

CREATE TABLE IF NOT EXISTS tempus_limits (
    name VARCHAR(200) NOT NULL,
    declared_json TEXT NOT NULL,
    set_json TEXT,
    per_json TEXT,
    is_declared BOOLEAN DEFAULT '0' NOT NULL,
    changed_at DATETIME NOT NULL,
    PRIMARY KEY (name)
);

CREATE TABLE IF NOT EXISTS tempus_limit_declarations (
    owner VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    terms VARCHAR(200) NOT NULL,
    per_json TEXT NOT NULL,
    PRIMARY KEY (owner, limit_name)
);

CREATE INDEX tempus_limit_declarations_limit_name_terms ON tempus_limit_declarations (limit_name, terms);

CREATE TABLE IF NOT EXISTS tempus_limited_tasks (
    task VARCHAR(200) NOT NULL,
    limits_json TEXT NOT NULL,
    parameters_json TEXT,
    seen_at DATETIME NOT NULL,
    PRIMARY KEY (task)
);

CREATE TABLE IF NOT EXISTS tempus_limit_locks (
    number INTEGER NOT NULL,
    PRIMARY KEY (number)
);

CREATE TABLE IF NOT EXISTS tempus_limit_slots (
    seq INTEGER NOT NULL,
    run_seq BIGINT NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    limit_key VARCHAR(200) NOT NULL,
    phase VARCHAR(16) NOT NULL,
    route VARCHAR(32) NOT NULL,
    at DATETIME NOT NULL,
    PRIMARY KEY (seq)
);

CREATE INDEX tempus_limit_slots_run_seq ON tempus_limit_slots (run_seq);

CREATE INDEX tempus_limit_slots_limit_key ON tempus_limit_slots (limit_key);

CREATE INDEX tempus_limit_slots_phase_seq ON tempus_limit_slots (phase, seq);

CREATE TABLE IF NOT EXISTS tempus_limit_starts (
    seq INTEGER NOT NULL,
    limit_key VARCHAR(200) NOT NULL,
    at DATETIME NOT NULL,
    until DATETIME NOT NULL,
    PRIMARY KEY (seq)
);

CREATE INDEX tempus_limit_starts_limit_key_at ON tempus_limit_starts (limit_key, at);

CREATE INDEX tempus_limit_starts_until ON tempus_limit_starts (until);

CREATE TABLE IF NOT EXISTS tempus_limit_lines (
    id VARCHAR(32) NOT NULL,
    kind VARCHAR(32) NOT NULL,
    route VARCHAR(32) NOT NULL,
    limits_json TEXT NOT NULL,
    blocked_by VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    oldest BIGINT NOT NULL,
    PRIMARY KEY (id)
);

CREATE INDEX tempus_limit_lines_blocked_by_oldest ON tempus_limit_lines (blocked_by, oldest);

CREATE TABLE IF NOT EXISTS tempus_limit_waits (
    run_seq BIGINT NOT NULL,
    line VARCHAR(32) NOT NULL,
    PRIMARY KEY (run_seq)
);

CREATE INDEX tempus_limit_waits_line_run_seq ON tempus_limit_waits (line, run_seq);

CREATE TABLE IF NOT EXISTS tempus_limit_timers (
    limit_key VARCHAR(200) NOT NULL,
    limit_name VARCHAR(200) NOT NULL,
    at DATETIME NOT NULL,
    set_at DATETIME NOT NULL,
    PRIMARY KEY (limit_key)
);

CREATE INDEX tempus_limit_timers_at ON tempus_limit_timers (at);

ALTER TABLE tempus_runs ADD COLUMN trace_json TEXT;

CREATE TABLE IF NOT EXISTS tempus_outputs (
    run_id VARCHAR(200) NOT NULL,
    attempt INTEGER NOT NULL,
    version BIGINT DEFAULT '0' NOT NULL,
    progress_json TEXT,
    log TEXT,
    line_count BIGINT DEFAULT '0' NOT NULL,
    PRIMARY KEY (run_id, attempt)
);

CREATE TABLE IF NOT EXISTS tempus_histograms (
    name VARCHAR(16) NOT NULL,
    task VARCHAR(200) NOT NULL,
    up_to_ms BIGINT NOT NULL,
    attempts BIGINT DEFAULT '0' NOT NULL,
    seconds DOUBLE DEFAULT '0' NOT NULL,
    created_at DATETIME NOT NULL,
    PRIMARY KEY (name, task, up_to_ms)
);

ALTER TABLE tempus_jobs ADD COLUMN runs_written_back BIGINT;

ALTER TABLE tempus_replicas ADD COLUMN row_problems_json TEXT;

ALTER TABLE tempus_state ADD COLUMN left_periodic_tasks_at DATETIME;

UPDATE tempus_state SET left_periodic_tasks_at=coalesce((SELECT max(tempus_jobs.created_at) AS max_1
FROM tempus_jobs), tempus_state.beat_seen_at);

ALTER TABLE tempus_runs ADD COLUMN submit_key VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN prune_at DATETIME;

CREATE INDEX tempus_runs_prune_at ON tempus_runs (prune_at) WHERE prune_at IS NOT NULL;

CREATE INDEX tempus_runs_submit_key_seq ON tempus_runs (submit_key, seq) WHERE submit_key IS NOT NULL;

ALTER TABLE tempus_submit_keys ADD COLUMN waiting_since DATETIME;

ALTER TABLE tempus_jobs ADD COLUMN tags TEXT;

CREATE TABLE IF NOT EXISTS tempus_job_tags (
    tag VARCHAR(200) NOT NULL,
    job VARCHAR(200) NOT NULL,
    PRIMARY KEY (tag, job)
);

CREATE INDEX tempus_job_tags_job ON tempus_job_tags (job);

ALTER TABLE tempus_workers ADD COLUMN can_unseal BOOLEAN DEFAULT '0' NOT NULL;

ALTER TABLE tempus_queues ADD COLUMN unsealer_seen_at DATETIME;

ALTER TABLE tempus_queues ADD COLUMN untracked_at DATETIME;

ALTER TABLE tempus_state ADD COLUMN app VARCHAR(200);

ALTER TABLE tempus_state ADD COLUMN standing_by TEXT;

ALTER TABLE tempus_state ADD COLUMN standing_by_at DATETIME;

ALTER TABLE tempus_replicas ADD COLUMN refused_json TEXT;

ALTER TABLE tempus_replicas ADD COLUMN broker_error TEXT;

CREATE TABLE IF NOT EXISTS tempus_notifications (
    seq INTEGER NOT NULL,
    channel VARCHAR(16) NOT NULL,
    subject VARCHAR(200) NOT NULL,
    body_json TEXT,
    created_at DATETIME NOT NULL,
    due_at DATETIME NOT NULL,
    tries INTEGER DEFAULT '0' NOT NULL,
    steps_done INTEGER DEFAULT '0' NOT NULL,
    PRIMARY KEY (seq)
);

CREATE INDEX tempus_notifications_channel_seq ON tempus_notifications (channel, seq);

CREATE INDEX tempus_notifications_subject ON tempus_notifications (subject);

CREATE TABLE IF NOT EXISTS tempus_commits (
    id VARCHAR(32) NOT NULL,
    at DATETIME NOT NULL,
    was_made BOOLEAN DEFAULT '0' NOT NULL,
    PRIMARY KEY (id)
);

CREATE INDEX tempus_commits_at ON tempus_commits (at);

ALTER TABLE tempus_runs ADD COLUMN workflow_id VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN workflow_job VARCHAR(200);

ALTER TABLE tempus_runs ADD COLUMN result_use VARCHAR(8);

ALTER TABLE tempus_runs ADD COLUMN has_steps BOOLEAN DEFAULT '0' NOT NULL;

ALTER TABLE tempus_runs ADD COLUMN awaits_steps BOOLEAN DEFAULT '0' NOT NULL;

CREATE INDEX tempus_runs_workflow_id_seq ON tempus_runs (workflow_id, seq) WHERE workflow_id IS NOT NULL;

CREATE TABLE IF NOT EXISTS tempus_canvases (
    seq INTEGER NOT NULL,
    run_id VARCHAR(200) NOT NULL,
    workflow_id VARCHAR(200) NOT NULL,
    todo_in VARCHAR(200),
    built INTEGER,
    swept INTEGER,
    result_use VARCHAR(8),
    resumes VARCHAR(200),
    is_large BOOLEAN DEFAULT '0' NOT NULL,
    is_counted BOOLEAN DEFAULT '0' NOT NULL,
    awaits_its_turn BOOLEAN DEFAULT '0' NOT NULL,
    is_over BOOLEAN DEFAULT '0' NOT NULL,
    stop_reason TEXT,
    damage TEXT,
    trace_json TEXT,
    failed_run VARCHAR(200),
    job VARCHAR(200),
    planned_at DATETIME,
    size INTEGER,
    open_since DATETIME,
    wake_at DATETIME,
    timeout DOUBLE,
    timeout_at DATETIME,
    has_started BOOLEAN DEFAULT '0' NOT NULL,
    has_timed_out BOOLEAN DEFAULT '0' NOT NULL,
    defaults_json TEXT,
    corrections_json TEXT,
    exception_json TEXT,
    outline_json TEXT,
    PRIMARY KEY (seq)
);

CREATE UNIQUE INDEX tempus_canvases_run_id ON tempus_canvases (run_id);

CREATE INDEX tempus_canvases_workflow_id ON tempus_canvases (workflow_id);

CREATE INDEX tempus_canvases_todo_in ON tempus_canvases (todo_in) WHERE todo_in IS NOT NULL;

CREATE INDEX tempus_canvases_open_since ON tempus_canvases (open_since) WHERE open_since IS NOT NULL;

CREATE INDEX tempus_canvases_wake_at ON tempus_canvases (wake_at) WHERE wake_at IS NOT NULL;

CREATE TABLE IF NOT EXISTS tempus_steps (
    id BIGINT NOT NULL,
    kind VARCHAR(8) NOT NULL,
    run_id VARCHAR(200),
    waits_at BIGINT,
    target BIGINT NOT NULL,
    takes_result BOOLEAN DEFAULT '0' NOT NULL,
    is_fed BOOLEAN DEFAULT '0' NOT NULL,
    is_counted BOOLEAN DEFAULT '0' NOT NULL,
    cause BIGINT,
    is_failure BOOLEAN DEFAULT '0' NOT NULL,
    is_cut BOOLEAN DEFAULT '0' NOT NULL,
    value_json TEXT,
    exception_json TEXT,
    PRIMARY KEY (id)
);

CREATE INDEX tempus_steps_run_id ON tempus_steps (run_id) WHERE run_id IS NOT NULL;

CREATE INDEX tempus_steps_waits_at_id ON tempus_steps (waits_at, id) WHERE waits_at IS NOT NULL;

CREATE INDEX tempus_steps_target ON tempus_steps (target);

CREATE TABLE IF NOT EXISTS tempus_joins (
    id BIGINT NOT NULL,
    waiting INTEGER NOT NULL,
    is_list BOOLEAN DEFAULT '0' NOT NULL,
    size BIGINT DEFAULT '0' NOT NULL,
    cause BIGINT,
    is_failure BOOLEAN DEFAULT '0' NOT NULL,
    due_in VARCHAR(200),
    PRIMARY KEY (id)
);

CREATE INDEX tempus_joins_due_in ON tempus_joins (due_in) WHERE due_in IS NOT NULL;

UPDATE tempus_alembic_version SET version_num='0002' WHERE tempus_alembic_version.version_num = '0001';
