"""An order and the run that confirms it are committed together, or not at all."""

import os
from contextlib import asynccontextmanager, suppress
from typing import Annotated

from celery import Celery
from fastapi import FastAPI, HTTPException, Query
from pydantic import BaseModel, PositiveInt
from sqlalchemy import String, create_engine, make_url
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

from celery_tempus import RunFailed, Tempus, TempusTask

CREDIT_LIMIT = 1000
ASYNC_DRIVERS = {"sqlite": "sqlite+aiosqlite", "postgresql": "postgresql+psycopg"}

app = Celery("orders", broker=os.environ["BROKER_URL"])
app.conf.tempus_database_url = os.environ["DATABASE_URL"]
app.conf.beat_scheduler = "celery_tempus.Scheduler"
tempus = Tempus(app)

# The service awaits the database, and its tasks block on it.
url = make_url(os.environ["DATABASE_URL"])
async_engine = create_async_engine(url.set(drivername=ASYNC_DRIVERS[url.get_backend_name()]))
AsyncSession = async_sessionmaker(async_engine, expire_on_commit=False)
Session = sessionmaker(create_engine(url))


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"

    id: Mapped[int] = mapped_column(primary_key=True)
    amount: Mapped[int]
    status: Mapped[str] = mapped_column(String(16), default="placed")


class NewOrder(BaseModel):
    amount: PositiveInt


@app.task(base=TempusTask)
def confirm(order_id):
    with Session.begin() as session:
        session.get_one(Order, order_id).status = "confirmed"


@asynccontextmanager
async def lifespan(api):
    async with async_engine.begin() as connection:
        await connection.run_sync(Base.metadata.create_all)
    await tempus.aio.store.migrate()  # now, since on SQLite it would wait for the first request's transaction
    yield
    await tempus.aio.close()
    await async_engine.dispose()


api = FastAPI(lifespan=lifespan)


@api.post("/orders", status_code=201)
async def place_order(new: NewOrder, wait: Annotated[float, Query(ge=0, le=60)] = 0):
    async with AsyncSession.begin() as session:
        order = Order(amount=new.amount)
        session.add(order)
        await session.flush()
        handle = await tempus.aio.submit(confirm.s(order.id), session=session)
        # Stands for any later step that fails: the rollback takes the run with it.
        if order.amount > CREDIT_LIMIT:
            raise HTTPException(402, "The payment was declined.")
    # After the commit: until then no worker can see the run.
    if wait:
        with suppress(TimeoutError, RunFailed):
            await handle.wait(timeout=wait)
    return {**await show_order(order.id), "run": handle.id}


@api.get("/orders/{order_id}")
async def show_order(order_id: int):
    async with AsyncSession() as session:
        if (order := await session.get(Order, order_id)) is None:
            raise HTTPException(404, "There is no such order.")
        return {"id": order.id, "status": order.status}
