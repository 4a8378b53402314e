-- Roles and databases. Safe to run again. `stack.sh databases` runs it in the secrets directory.
\set ON_ERROR_STOP on
\set airflow `cat airflow`
\set superset `cat superset`
\set ledger `cat ledger`
\set reader `cat reader`

SELECT format('CREATE ROLE %I LOGIN PASSWORD %L', name, password)
FROM (VALUES ('airflow', :'airflow'), ('superset', :'superset'), ('ledger', :'ledger'), ('reader', :'reader'))
    AS required_roles (name, password)
WHERE name NOT IN (SELECT rolname FROM pg_roles) \gexec

SELECT format('CREATE DATABASE %1$I OWNER %1$I', name), format('REVOKE ALL ON DATABASE %I FROM PUBLIC', name)
FROM unnest(ARRAY['airflow', 'superset', 'ledger']) AS name
WHERE name NOT IN (SELECT datname FROM pg_database) \gexec

-- `reader` may select from every table that `ledger` makes, now or later, and do nothing else.
\connect ledger
CREATE SCHEMA IF NOT EXISTS cacheledger AUTHORIZATION ledger;
GRANT CONNECT ON DATABASE ledger TO reader;
GRANT USAGE ON SCHEMA cacheledger TO reader;
ALTER DEFAULT PRIVILEGES FOR ROLE ledger IN SCHEMA cacheledger GRANT SELECT ON TABLES TO reader;
ALTER ROLE reader SET search_path = cacheledger;
