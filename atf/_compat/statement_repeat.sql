-- Runs the statements in stmt_str once for each number from seq_start to seq_end. They see that
-- number as @seq, the time of the call as @now, and their own text as @stmt.
DROP PROCEDURE IF EXISTS statement_repeat;
DELIMITER //
CREATE PROCEDURE statement_repeat(
    stmt_str LONGTEXT, seq_start BIGINT, seq_end BIGINT, step BIGINT, use_trans INT
)
BEGIN
    -- Everything up to the first semicolon that is not within quotes.
    DECLARE one_statement TEXT DEFAULT CONCAT(
        '(?s)^(?:[^;''"`]++', '|''(?:[^''\\\\]++|\\\\.)*+''', '|"(?:[^"\\\\]++|\\\\.)*+"',
        '|`[^`]*+`', '|[^;])*+'
    );
    DECLARE statements, head LONGTEXT;
    DECLARE total, turns, turn BIGINT DEFAULT 0;
    DECLARE atomic BOOLEAN DEFAULT IFNULL(use_trans, 1) <> 0;
    DECLARE EXIT HANDLER FOR SQLEXCEPTION BEGIN
        IF atomic THEN ROLLBACK; END IF;
        RESIGNAL;
    END;

    SET statements = JSON_ARRAY();
    WHILE CHAR_LENGTH(stmt_str) > 0 DO
        SET head = REGEXP_SUBSTR(stmt_str, one_statement);
        SET stmt_str = SUBSTRING(stmt_str, CHAR_LENGTH(head) + 2);
        IF head REGEXP '\\S' THEN
            SET statements = JSON_ARRAY_APPEND(statements, '$', TRIM(head));
        END IF;
    END WHILE;

    SET total = JSON_LENGTH(statements), @now = UNIX_TIMESTAMP();
    SET seq_start = IFNULL(seq_start, 1), seq_end = IFNULL(seq_end, 1);
    SET step = GREATEST(ABS(IFNULL(step, 1)), 1) * IF(seq_start > seq_end, -1, 1);

    IF atomic THEN START TRANSACTION; END IF;
    SET turns = ((seq_end - seq_start) DIV step + 1) * total;
    WHILE turn < turns DO  -- Kept short: each instruction costs a tenth of a small INSERT.
        IF total > 1 OR turn = 0 THEN
            SET @stmt = JSON_UNQUOTE(JSON_EXTRACT(statements, CONCAT('$[', turn MOD total, ']')));
            PREPARE repeated FROM @stmt;
        END IF;
        SET @seq = seq_start + turn DIV total * step, turn = turn + 1;
        EXECUTE repeated;
    END WHILE;
    IF atomic THEN COMMIT; END IF;
END//
