"""Which tests of behaviour always run on both engines, and which are about the local one alone."""


def _named(folder="supervision", **files):
    return [f"{folder}/test_{file}.py::test_{name}" for file, names in files.items() for name in names]


_ON_BOTH = {
    "it ends": _named(
        deadlines=[
            "a_tool_that_never_returns_is_killed_with_its_children_and_the_rest_go_on",
            "a_silent_worker_is_stopped_and_the_next_attempt_gets_its_checkpoint",
        ],
        restarts=["past_its_intensity_a_team_stops_its_tasks_and_fails_upward"],
    ),
    "it stays in budget": _named(
        allowances=[
            "runs_take_turns_and_then_wait",
            "a_function_reserves_its_budget",
            "a_once_worker_that_waits_for_room_acts_once",
        ],
        budget=["a_resume_keeps_the_caps_that_it_does_not_replace"],
        nesting=["nested_teams_draw_on_the_runs_one_budget"],
    ),
    "it never pays twice": _named(retry=["a_retry_after_an_outage_keeps_the_turns_already_paid_for"]),
    "it stays in bounds": _named(
        nesting=["a_child_cannot_use_a_tool_that_its_parent_was_denied", "a_child_cannot_widen_its_parents_scope"]
    ),
    "skills": _named(
        "skills",
        allowed_tools=["it_holds_from_the_call_that_loads_the_skill"],
        scripts=["files_go_to_the_folder_of_write_file"],
    ),
    "it tells the truth": _named(
        verifier=["the_verifier_judges_whether_the_evidence_supports_the_output"],
        retry=["one_of_five_raises_and_the_other_four_are_kept"],
    ),
    "images": _named(
        "agent",
        images=[
            "resume_fork_and_follow_ups_keep_the_image_when_the_file_is_gone",
            "read_file_shows_an_image_only_within_the_scope",
        ],
    ),
    "once effects": _named(
        effects=[
            "a_retry_that_repeats_a_payment_gets_its_recorded_outcome",
            "a_once_worker_whose_process_dies_is_not_run_again",
            "on_rollback_compensations_run_in_reverse_order",
        ]
    ),
    "approvals, steering and cancel": _named(
        people=[
            "edited_arguments_are_checked_and_then_used",
            "a_note_reaches_a_live_workers_next_turn_and_later_tasks",
            "cancelling_a_paused_run_ends_it_and_an_approval_left_earlier_is_void",
        ]
    ),
    "branches and loops": _named(
        "scheduling",
        branches_and_loops=["models_with_no_shape_are_asked_for_the_fields_and_the_answer_has_no_gap"],
    ),
    "streaming": _named(
        "runtime",
        streaming=[
            "a_retry_withdraws_what_was_sent_before_the_model_finished",
            "a_stored_draft_has_no_secret_and_goes_with_its_call",
        ],
    ),
    "conversations": _named(
        "memory",
        conversations=[
            "a_summary_is_made_once_and_reaches_the_next_turn",
            "turns_sent_at_once_are_ordered",
        ],
    ),
    "workspaces": _named(
        "workspace",
        workspaces=["a_conflict_becomes_a_task", "a_fork_skips_a_fixing_task_that_is_no_longer_needed"],
        later_tasks=["a_reader_sees_the_changes_before_it", "what_a_function_changes_joins_the_patch"],
    ),
    "events and peers": _named(
        "events",
        spending=["a_spent_cap_holds_back_only_workers_that_report_until_it_is_raised"],
        subscriptions=["a_failure_is_a_dead_letter_that_retry_runs_again_with_nothing_else"],
        peers=["a_model_asks_through_a_tool_and_can_cite_the_peers_evidence"],
    ),
}
ON_BOTH = {name for names in _ON_BOTH.values() for name in names}

_LOCAL_ONLY = {
    "it starts a process of its own, on the local engine": _named(
        deadlines=["the_pool_dies_with_its_supervisor_and_the_run_can_be_resumed"],
        kills=["a_supervisor_killed_at_random_moments_resumes_to_the_same_output_and_repeats_nothing"],
        people=["another_process_answers_and_cancels_a_live_run"],
    ),
    "on Temporal, a call outlives a crash of its supervisor": _named(budget=["a_call_lost_in_a_crash_counts_as_spent"]),
    "on Temporal, a run goes on without its client": _named(people=["closing_a_stream_leaves_the_run_waiting"]),
    "on Temporal, a control message waits for a worker process and not for `resume`": _named(
        retry=["retry_reruns_dead_tasks_and_what_depends_on_them_and_nothing_else"],
        people=["siblings_go_on_while_one_waits_for_approval_and_none_reruns"],
    ),
    "it needs four calls to fail in one step": _named(
        breakers=["a_half_open_breaker_lets_one_call_through_and_closes_if_it_succeeds"]
    ),
}
LOCAL_ONLY = {name: why for why, names in _LOCAL_ONLY.items() for name in names}
