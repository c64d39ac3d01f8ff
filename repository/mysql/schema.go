package mysql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/crossfade/crossfade/repository/driver"
)

// schemaVersion is kept in each table's comment.
const (
	schemaVersion = 1
	commentFormat = "crossfade format %d"
)

// Keys are binary, because every portable collation merges some different texts.
var tableDefinitions = map[string]string{
	// The columns from time to marker repeat row_key, for people and for by_time. The attributes are not of the type
	// JSON, which would reorder them and respell their numbers.
	byUser.table: `
		user_id VARBINARY(512) NOT NULL,
		row_key VARBINARY(1052) NOT NULL,
		time DATETIME(6) NOT NULL,
		id VARBINARY(512) NOT NULL,
		version BIGINT NOT NULL,
		marker BOOLEAN NOT NULL,
		type VARCHAR(255) NOT NULL,
		retracted BOOLEAN NOT NULL,
		attributes MEDIUMTEXT NOT NULL,
		PRIMARY KEY (user_id, row_key),
		KEY by_time (time, id, user_id, row_key)`,
	byValue.table: `
		entry VARBINARY(1694) NOT NULL,
		user_id VARBINARY(512) NOT NULL,
		PRIMARY KEY (entry)`,
	"crossfade_cells": `
		family VARBINARY(64) NOT NULL,
		row_key VARBINARY(512) NOT NULL,
		field VARBINARY(1200) NOT NULL,
		value MEDIUMBLOB NOT NULL,
		expires DATETIME(6),
		PRIMARY KEY (family, row_key, field),
		KEY by_expiry (expires)`,
}

// latestView shows the rows that a driver.Resolver picks.
// A filter on a converted column cannot use an index, which is what user_key is for.
const latestView = `CREATE OR REPLACE SQL SECURITY INVOKER VIEW crossfade_latest AS
	SELECT CONVERT(e.user_id USING utf8mb4) COLLATE utf8mb4_bin AS user_id, e.time,
		CONVERT(e.id USING utf8mb4) COLLATE utf8mb4_bin AS id, e.type, e.version, e.attributes, e.user_id AS user_key, e.row_key
	FROM crossfade_events e
	WHERE e.marker = 0 AND e.retracted = 0 AND NOT EXISTS (
		SELECT 1 FROM crossfade_events later FORCE INDEX (by_time)
		WHERE later.time = e.time AND later.user_id = e.user_id AND later.id = e.id AND later.row_key > e.row_key
			AND (later.marker <> 0 OR later.version > e.version OR CAST(later.type AS BINARY) = CAST(e.type AS BINARY)))`

// Init creates the database, the tables and the view on each server that lacks them.
func (s *Store) Init(ctx context.Context) error {
	var err error
	for _, server := range s.servers {
		err = errors.Join(err, server.explain(server.init(ctx)))
	}
	return err
}

func (s *server) init(ctx context.Context) error {
	err := s.checkTables(ctx)
	if IsError(err, errUnknownDatabase) {
		err = s.createDatabase(ctx)
	}
	if err != nil && !errors.Is(err, driver.ErrNoTables) {
		return err
	}
	for table, columns := range tableDefinitions {
		const create = "CREATE TABLE IF NOT EXISTS %s (%s) ENGINE=InnoDB ROW_FORMAT=DYNAMIC CHARSET=utf8mb4 COLLATE=utf8mb4_bin" +
			" COMMENT='" + commentFormat + "'"
		if _, err := s.db.ExecContext(ctx, fmt.Sprintf(create, table, columns, schemaVersion)); err != nil {
			return err
		}
	}
	_, err = s.db.ExecContext(ctx, latestView)
	return err
}

func (s *server) createDatabase(ctx context.Context) error {
	config := s.config.Clone()
	config.DBName = ""
	db, err := OpenPool(config)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, "CREATE DATABASE IF NOT EXISTS "+QuoteName(s.config.DBName)); err != nil {
		return fmt.Errorf("the database %s does not exist, and could not be created: %w", s.config.DBName, err)
	}
	return nil
}

// checkTables fails unless every table exists in a format that this release knows.
func (s *server) checkTables(ctx context.Context) error {
	const comments = `SELECT table_name, table_comment FROM information_schema.tables
		WHERE table_schema = DATABASE() AND table_name LIKE 'crossfade%'`
	found := 0
	err := s.query(ctx, newStatement(comments), func(rows *sql.Rows) (bool, error) {
		var table, comment string
		if err := rows.Scan(&table, &comment); err != nil || tableDefinitions[table] == "" {
			return true, err
		}
		var version int
		if _, err := fmt.Sscanf(comment, commentFormat, &version); err != nil {
			return false, fmt.Errorf("the table %s was not made by Crossfade: use another database", table)
		}
		if version > schemaVersion {
			return false, fmt.Errorf("%w: the table %s has format %d, so upgrade Crossfade", driver.ErrNewerFormat, table, version)
		}
		found++
		return true, nil
	})
	if err == nil && found < len(tableDefinitions) {
		return driver.ErrNoTables
	}
	return err
}

// QuoteName makes any name of a database, table, column or account safe in a statement.
func QuoteName(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }
