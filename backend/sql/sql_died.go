package sqlbackend

// The statements that tell a death from a release. died.go has the reasoning.

var (
	// sessionHashSQL tells apart the sessions that have had one pid.
	sessionHashSQL = qualify(`@hash_record(ROW(@pg_postmaster_start_time(), backend_start))`)

	// rollbackHashSQL changes with the count of rollbacks in database oid, and when
	// a restart, a crash or an operator starts that count anew. It is null where
	// the count proves nothing: version 14 delivers it late, or not at all.
	rollbackHashSQL = qualify(`CASE WHEN ` + intSettingSQL("server_version_num") + ` @>= 150000 AND @texteq(@current_setting('track_counts'), 'on')
	THEN @hash_record(ROW(@pg_stat_get_db_xact_rollback(oid), @pg_stat_get_db_stat_reset_time(oid),
		@pg_stat_get_bgwriter_stat_reset_time(), @pg_postmaster_start_time())) END`)

	// isPinnedSQL knows a pinned session by its statements. It is in a transaction
	// for as long as it holds a lock, so it cannot die without a rollback.
	isPinnedSQL = qualify(`xact_start IS NOT NULL AND @starts_with(query, '/* lockkit ')`)

	// sightingsFormat has a row for each pid in an array, which fills a sighting.
	//
	// A dying session has left its client, and its transaction, before it frees a
	// lock. It may start one more to drop temporary tables, and locks their schema.
	// Session-level locks, which are all that a pinned session has, outlast that one.
	// A pooler in session mode ends a vanished client's session with DISCARD ALL.
	//
	// The statistics are dropped before the sessions are read, and the rollbacks
	// are counted after.
	sightingsFormat = tag + qualify(`SELECT wanted, pid IS NOT NULL, state IS NULL, `+sessionHashSQL+`,
	coalesce(@starts_with(@upper(@ltrim(query)), 'DISCARD ALL'), false),
	CASE WHEN wait_event_type @= 'Client' THEN '`+string(serving)+`' WHEN pid IS NULL THEN '' ELSE (SELECT CASE
		WHEN @bool_or(locktype @= 'advisory' AND NOT granted) THEN '`+string(serving)+`'
		WHEN @bool_or(locktype @= 'object' AND classid @= '2615' AND mode @= 'AccessExclusiveLock') THEN '`+string(droppingSchema)+`'
		WHEN @bool_or(locktype @= 'virtualxid' AND granted)
			THEN CASE WHEN `+isPinnedSQL+` THEN '`+string(serving)+`' ELSE '`+string(inTransaction)+`' END
		ELSE '' END FROM @pg_lock_status() AS l WHERE l.pid @= wanted) END,
	CASE WHEN pid IS NULL THEN (SELECT `+rollbackHashSQL+` FROM `+thisDatabaseSQL+`) END
FROM @unnest('{%s}'::int[]) AS wanted
	LEFT JOIN @pg_stat_get_activity(CASE WHEN @pg_stat_clear_snapshot() IS NULL THEN 0 END) ON pid @= wanted`)
)
