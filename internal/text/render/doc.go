// Package render makes tables, maps and pictures of machines and grants.
package render
