// Package mysql tests backend/mysql on a real server: whichever of MariaDB and
// MySQL is installed, or the one in the folder LOCKKIT_TEST_MYSQL_BIN.
package mysql
